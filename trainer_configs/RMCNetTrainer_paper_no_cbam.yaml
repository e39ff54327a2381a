description: "RMCNet without CBAM, under the paper's protocol"
extends: [RMCNetTrainer_paper, RMCNetTrainer_no_cbam]
