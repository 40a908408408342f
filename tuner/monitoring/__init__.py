"""Drift detection, data quality and status of a deployed model."""
