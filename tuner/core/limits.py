"""Size limits of the input data, which is held in memory."""

from tuner.core.errors import InputError

MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 250_000_000  # 1 GB of float32.
MAX_CLASSES = 100
MAX_CATEGORIES = 1_000_000
MAX_ONE_HOT = 200  # A column with more categories is hashed.
MAX_WORDS = 128  # Of one cell.


def compute_max_rows(n_columns: int) -> int:
    """Return the row limit for a table of `n_columns` columns."""
    return min(MAX_ROWS, MAX_CELLS // max(1, n_columns))


def validate_size(n_rows: int, n_columns: int) -> None:
    """Refuse a table, or the part of one read so far, that is past the limits."""
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"The data has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Select or combine columns first."
        )
    if n_rows > compute_max_rows(n_columns):
        raise InputError(
            f"The data has at least {n_rows:,} rows of {n_columns:,} columns, and the limits are "
            f"{MAX_ROWS:,} rows and {MAX_CELLS:,} cells. "
            f"Keep at most {compute_max_rows(n_columns):,} rows."
        )
