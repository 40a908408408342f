"""Format 2's names for the columns of dict rows."""

RENAMED_FIELDS = {"dict-columns": {"_places": "_indices"}}
