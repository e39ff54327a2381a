description: "Res-UNet: no attention (Tables 1-3), under the paper's protocol"
extends: [DAUNetTrainer_paper, DAUNetTrainer_resunet]
