"""Ensemble methods for concept drift: SEA, DWM, Gradual Forgetting and online stacking."""
