"""The SQL database: studies, trials, stored runs and locks."""
