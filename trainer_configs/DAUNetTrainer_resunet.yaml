description: "Res-UNet: no attention (Tables 1-3)"
extends: DAUNetTrainer
network: {cbam_encoder: false, cbam_skips: [], da_blocks: 0}
