description: "Res-UNet with CBAM after the encoder (Table 1), under the paper's protocol"
extends: [DAUNetTrainer_paper, DAUNetTrainer_cbam_encoder]
