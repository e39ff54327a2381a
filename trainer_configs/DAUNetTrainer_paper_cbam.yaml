description: "Res-UNet with CBAM everywhere and no DA-Block (Table 1), under the paper's protocol"
extends: [DAUNetTrainer_paper, DAUNetTrainer_cbam]
