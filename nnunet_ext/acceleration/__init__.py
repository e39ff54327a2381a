"""Faster ways to compute the same networks, shared by training and prediction. Weights and their names never change."""
