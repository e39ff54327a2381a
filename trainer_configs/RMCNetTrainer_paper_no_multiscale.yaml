description: "RMCNet without its multi-scale modules, under the paper's protocol"
extends: [RMCNetTrainer_paper, RMCNetTrainer_no_multiscale]
