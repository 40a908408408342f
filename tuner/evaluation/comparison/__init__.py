"""Whether one model is really better: measured runs, statistics and recovery."""
