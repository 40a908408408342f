"""The HTTP server: predictions, feedback by id, status and metrics."""
