"""Test-then-train, validation splits, metrics and statistics."""
