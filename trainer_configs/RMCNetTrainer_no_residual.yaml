description: "RMCNet without its residual paths"
extends: RMCNetTrainer
network: {residual: false}
