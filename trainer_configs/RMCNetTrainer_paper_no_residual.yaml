description: "RMCNet without its residual paths, under the paper's protocol"
extends: [RMCNetTrainer_paper, RMCNetTrainer_no_residual]
