description: "Res-UNet with CBAM on skip 1 (Table 1)"
extends: DAUNetTrainer
network: {cbam_encoder: false, cbam_skips: [1], da_blocks: 0}
