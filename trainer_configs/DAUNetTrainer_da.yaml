description: "Res-UNet with DA-Blocks and no CBAM (Table 2)"
extends: DAUNetTrainer
network: {cbam_encoder: false, cbam_skips: []}
