description: "Res-UNet with DA-Blocks and no CBAM (Table 2), under the paper's protocol"
extends: [DAUNetTrainer_paper, DAUNetTrainer_da]
