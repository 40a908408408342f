"""optuna-dashboard, with the answers and corrections that tuner gives it."""
