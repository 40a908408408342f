"""Formatting untrusted text for display."""


def join_truncated(items: list[str], max_items: int) -> str:
    """Join the first `max_items` with commas, and mark any omission with an ellipsis."""
    return ", ".join(items[:max_items]) + (", …" if len(items) > max_items else "")


def escape_control_characters(text: object) -> str:
    r"""Escape control characters, which could move a cursor or reorder a line.

    >>> escape_control_characters("é\x1b[2J")
    'é\\x1b[2J'
    """
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))
