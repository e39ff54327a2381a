# Needs: nnunet-ext convert lits LITS -d 3
title: Five-fold LiTS
dataset: 3
plans: nnUNetPlans
folds: [0, 1, 2, 3, 4]
trainers:
  - {name: nnU-Net, trainer: nnUNetTrainer}
  - {name: ResEnc M, trainer: nnUNetTrainer, plans: nnUNetResEncUNetMPlans}
  - {name: DAUNet, trainer: DAUNetTrainer}
  - {name: RMCNet, trainer: RMCNetTrainer}
  - LiverTrainer
