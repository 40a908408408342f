"""The metric registry and statistical tests."""
