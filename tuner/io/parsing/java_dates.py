"""Dates in the patterns of Java's SimpleDateFormat, which ARFF declares."""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_PART = re.compile(r"'([^']*)'|([A-Za-z])\2*|.")
# For one, two, three, and four or more of a letter.
_DIRECTIVES = {
    "y": ("%Y", "%y", "%Y", "%Y"),
    "M": ("%m", "%m", "%b", "%B"),
    "E": ("%a", "%a", "%a", "%A"),
    "z": ("%Z",) * 4,
    **{letter: (f"%{code}",) * 4 for letter, code in zip("dDHhmsSaZX", "djHIMSfpzz", strict=True)},
}


def to_strptime_format(pattern: str) -> str | None:
    """Return the same pattern for Python, or None if a part is unknown or comes twice.

    >>> to_strptime_format("dd MMM yyyy 'at' HH:mm")
    '%d %b %Y at %H:%M'
    """
    parts: list[str] = []
    for part in _PART.finditer(pattern):
        if letter := part[2]:
            if letter not in _DIRECTIVES or set(parts) & set(_DIRECTIVES[letter]):
                return None
            parts.append(_DIRECTIVES[letter][: len(part[0])][-1])
        else:
            literal = part[0] if part[1] is None else part[1] or "'"
            parts.append(literal.replace("%", "%%"))
    return "".join(parts)


def parse_dates(texts: pa.Array, pattern: str | None) -> pa.Array:
    """Return timestamps or ISO 8601 texts, null where invalid. An unknown pattern gives `texts`."""
    date_format = "ISO8601" if pattern is None else to_strptime_format(pattern)
    if date_format is None:
        return texts
    times = pd.to_datetime(texts.to_pandas(), format=date_format, errors="coerce", utc=True)
    has_iso_offset = pc.any(pc.match_substring_regex(texts, r":.*[Z+-]")).as_py()
    if not (has_iso_offset if pattern is None else "%z" in date_format.lower()):
        return pa.array(times.dt.tz_localize(None).dt.as_unit("us"))
    # No timestamp type holds an offset for each row.
    pairs = zip(texts.tolist(), times.notna(), strict=True)
    cells = [
        pd.to_datetime(text, format=date_format).isoformat() if is_valid else None
        for text, is_valid in pairs
    ]
    return pa.array(cells, pa.string())
