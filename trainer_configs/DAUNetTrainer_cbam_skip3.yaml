description: "Res-UNet with CBAM on skip 3 (Table 1)"
extends: DAUNetTrainer
network: {cbam_encoder: false, cbam_skips: [3], da_blocks: 0}
