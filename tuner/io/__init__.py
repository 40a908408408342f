"""Readers of files, directories and databases, which yield raw tables and arrays."""
