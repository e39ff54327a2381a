description: "Res-UNet with CBAM on skip 2 (Table 1)"
extends: DAUNetTrainer
network: {cbam_encoder: false, cbam_skips: [2], da_blocks: 0}
