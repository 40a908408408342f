"""Data sets, drift schedules and users' files."""
