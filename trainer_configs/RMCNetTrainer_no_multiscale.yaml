description: "RMCNet without its multi-scale modules"
extends: RMCNetTrainer
network: {multiscale: false}
