"""Trained models as files of JSON and arrays."""
