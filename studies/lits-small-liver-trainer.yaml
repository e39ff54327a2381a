# Needs: nnunet-ext convert lits LITS_SMALL -d 3 --val-cases 7,9,11,30,40,41,48
# On the two cores of results/training.md, vanilla takes 30 minutes for 260 steps.
title: LiverTrainer against vanilla nnU-Net
dataset: 3
plans: cpu
trainers:
  - {name: nnU-Net, trainer: nnUNetTrainer_260steps}
  - {name: "5 minutes, seed 1", trainer: LiverTrainer_5min_seed1}
  - {name: "5 minutes, seed 2", trainer: LiverTrainer_5min_seed2}
  - {name: 30 minutes, trainer: LiverTrainer_30min}
