description: "Res-UNet with CBAM everywhere and no DA-Block (Table 1)"
extends: DAUNetTrainer
network: {da_blocks: 0}
