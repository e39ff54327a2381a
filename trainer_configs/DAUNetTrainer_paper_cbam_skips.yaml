description: "Res-UNet with CBAM on every skip (Table 1), under the paper's protocol"
extends: [DAUNetTrainer_paper, DAUNetTrainer_cbam_skips]
