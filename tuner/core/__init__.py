"""Errors, array types, batches, tasks and durations."""
