description: "Res-UNet with CBAM on every skip (Table 1)"
extends: DAUNetTrainer
network: {cbam_encoder: false, da_blocks: 0}
