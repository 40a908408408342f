"""Hyperparameter search: sampling, pruning, budget allocation and held-out evaluation."""
