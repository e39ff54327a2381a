# Needs: nnunet-ext convert lits LITS_SMALL -d 3 --val-cases 7,9,11,30,40,41,48
title: The paper recipes, briefly
dataset: 3
trainers:
  - {trainer: DAUNetTrainer_paper, plans: cpu, budget: 500steps}
  - {trainer: RMCNetTrainer_paper, plans: cpu, budget: 500steps}
