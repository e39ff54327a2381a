description: "Res-UNet with CBAM after the encoder (Table 1)"
extends: DAUNetTrainer
network: {cbam_skips: [], da_blocks: 0}
