"""Trainers, their recipes, and the budget, checkpoints and resumption that they share with vanilla nnU-Net."""
