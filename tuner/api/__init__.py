"""All that a command can do, as Python functions."""
