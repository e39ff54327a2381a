# Needs: nnunet-ext convert lits LITS_SMALL -d 3 --val-cases 7,9,11,30,40,41,48
title: A hundred steps each
dataset: 3
plans: cpu
budget: 100steps
seeds: 2
trainers:
  - {name: Res-UNet, trainer: DAUNetTrainer_resunet}
  - {name: U-Net, trainer: FastUNetTrainer}
  - {name: DA-Blocks, trainer: DAUNetTrainer_da}
  - {name: CBAM, trainer: DAUNetTrainer_cbam}
  - {name: DA-Blocks and CBAM, trainer: DAUNetTrainer}
