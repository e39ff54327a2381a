description: "Plain 3D U-Net: no shortcuts, no attention (Table 3), under the paper's protocol"
extends: [DAUNetTrainer_paper, DAUNetTrainer_unet]
