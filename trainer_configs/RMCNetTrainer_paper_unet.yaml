description: "MONAI's U-Net, a baseline of RMCNet's Table 1, under the paper's protocol"
extends: [RMCNetTrainer_paper, RMCNetTrainer_unet]
