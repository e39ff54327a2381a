description: "Res-UNet with CBAM on skip 2 (Table 1), under the paper's protocol"
extends: [DAUNetTrainer_paper, DAUNetTrainer_cbam_skip2]
