"""Parsing and formatting durations such as `1h30m`."""

import re

from tuner.core.errors import InputError, Option

_UNIT_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "min": 60, "m": 60, "s": 1, "": 1}


def parse_duration(value: str | float, keyword: str) -> float:
    """Return the seconds in the value of the option `keyword`.

    >>> parse_duration("1h30m", "timeout"), parse_duration("90", "timeout")
    (5400.0, 90.0)
    """
    text = str(value).lower().replace(" ", "")
    part = r"(\d+(?:\.\d*)?|\.\d+)(min|[smhdw]|$)"
    if len(text) < 40 and re.fullmatch(f"(?:{part})+", text):
        seconds = sum(float(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(part, text))
        if seconds > 0:
            return seconds
    raise InputError(
        t"{Option(keyword, value)} is not a length of time. Write it as 90s, 15m, 2h or 3d."
    )


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit that divides it.

    >>> format_duration(259_200), format_duration(5400), format_duration(0.5)
    ('3d', '90m', '0.5s')
    """
    unit = next((unit for unit in "dhm" if seconds % _UNIT_SECONDS[unit] == 0), "s")
    return f"{seconds / _UNIT_SECONDS[unit]:f}".rstrip("0").rstrip(".") + unit
