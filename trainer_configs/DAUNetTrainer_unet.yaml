description: "Plain 3D U-Net: no shortcuts, no attention (Table 3)"
extends: DAUNetTrainer
network: {residual: false, cbam_encoder: false, cbam_skips: [], da_blocks: 0}
