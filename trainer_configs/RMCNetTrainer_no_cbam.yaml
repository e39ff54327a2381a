description: "RMCNet without CBAM"
extends: RMCNetTrainer
network: {cbam: false}
