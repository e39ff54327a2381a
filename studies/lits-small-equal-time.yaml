# Needs: nnunet-ext convert lits LITS_SMALL -d 3 --val-cases 7,9,11,30,40,41,48
title: Twenty minutes each
dataset: 3
plans: cpu
budget: 20min
trainers: [nnUNetTrainer, FastUNetTrainer, DAUNetTrainer, RMCNetTrainer]
