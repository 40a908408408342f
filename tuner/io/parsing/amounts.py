"""Parsing formatted numbers ($1,200.50, 12 %) and durations."""

import re
from collections.abc import Collection
from string.templatelib import Template
from typing import NamedTuple

from tuner.core.errors import Option

PERCENT, SECONDS = "%", "seconds"
# The unit of a column of 0 and 1, whose cells may also be written as no and yes.
BOOLEAN = "boolean"
# The unit of a column in which 5:30 is minutes and seconds, since it also holds 1:05:30.
MINUTES = "m:ss"

_CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY|CAD|AUD"
_POINT_CURRENCIES = ("$", "US$", "£", "¥", "₹")
_AMOUNT = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+−])?(?P<before>{_CURRENCY})?\s?(?P<late_sign>[-−])?"
    rf"(?P<digits>[.,]?\d(?:[\d,.'’\s]*\d)?)(?:[eE](?P<exponent>[-+]?\d{{1,3}}))?"  # noqa: RUF001
    rf"\s?(?P<after>%|{_CURRENCY})?(?P<close>(?(open)\)|-?))"
)
_DIGITS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d\d)*([,'’\s]\d{3})+)(\.\d+)?"),  # noqa: RUF001
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([.'’\s]\d{3})+)(,\d+)?"),  # noqa: RUF001
}
_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?|(?P<minus>-))?(?P<first>\d+):(?P<second>[0-5]\d)"
    r"(?::(?P<third>[0-5]\d))?(?P<fraction>\.\d+)? ?(?P<half>[ap]m)?",
    re.IGNORECASE,
)
_DAYS = re.compile(r"(-?\d+) days?")
_ISO_DURATION = re.compile(r"P(?:(-?\d+)D)?T(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?")
_SECONDS_PER_PART = (86_400, 3_600, 60, 1)
# This many cells with exactly three digits after a mark, among integers, indicate grouping.
_MIN_GROUPED_CELLS = 10


class Amount(NamedTuple):
    unit: str
    # Its value under each decimal mark that fits it.
    values: dict[str, float]

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1


def parse_amount(text: str) -> Amount | None:
    """Parse a number with an optional currency, percent sign and digit grouping.

    >>> parse_amount("($1,234)")
    Amount(unit='$', values={'.': -1234.0, ',': -1.234})
    >>> parse_amount("12,5 %")
    Amount(unit='%', values={',': 0.125})
    """
    match = _AMOUNT.fullmatch(text)
    if not match:
        return None
    unit, digits = match["before"] or match["after"] or "", match["digits"]
    is_negative = match["close"] or match["late_sign"] or match["sign"] in ("-", "−")
    # Scaling through the exponent makes 7% exactly equal to 0.07.
    exponent = int(match["exponent"] or 0) - 2 * (unit == PERCENT)
    values = {}
    for mark, pattern in _DIGITS.items():
        if pattern.fullmatch(digits):
            integer_part, _, fraction = digits.partition(mark)
            plain = f"{''.join(filter(str.isdecimal, integer_part))}.{fraction}"
            values[mark] = float(f"{'-' * bool(is_negative)}{plain}e{exponent}")
    return Amount(unit, values) if values else None


def parse_duration(text: str, unit: str = "") -> float | None:
    """Return a duration, or a time of day, in seconds.

    >>> [parse_duration(text) for text in ("0:01:30", "1:30", "1:30 pm", "1 days 00:00:05")]
    [90.0, 5400.0, 48600.0, 86405.0]
    """
    if match := _ISO_DURATION.fullmatch(text) or _DAYS.fullmatch(text):
        return sum(
            float(n or 0) * size for n, size in zip(match.groups(), _SECONDS_PER_PART, strict=False)
        )
    if not (match := _CLOCK.fullmatch(text)):
        return None
    parts = [int(part or 0) for part in match.group("days", "first", "second", "third")]
    if match["half"]:
        parts[1] = parts[1] % 12 + 12 * (match["half"].lower() == "pm")
    elif not match["third"] and (unit == MINUTES or match["fraction"]):
        parts[1:] = 0, parts[1], parts[2]
    seconds = sum(part * size for part, size in zip(parts, _SECONDS_PER_PART, strict=True))
    return (seconds + float(match["fraction"] or 0)) * (-1 if match["minus"] else 1)


def resolve_amount(text: str, unit: str, decimal: str) -> float | Template:
    """Return the number in a cell, or else advice. `decimal` decides only for cells like 1,234."""
    if (seconds := parse_duration(text, unit)) is not None:
        return seconds
    amount = parse_amount(text)
    if amount is None:
        return t"the column is numeric. Write a plain number such as 1234.5, leave the cell empty"
    if amount.unit not in ("", unit) and (unit or amount.unit == PERCENT):
        return t"the column holds amounts in {unit or 'no unit'}. Write them all in one unit"
    if decimal in amount.values:
        return amount.values[decimal]
    if amount.is_ambiguous:
        return (
            t"nothing shows whether that mark is the decimal one. Name it with "
            t"{Option('decimal')}, write a plain number such as 1234.5"
        )
    return next(iter(amount.values.values()))


def infer_number_format(texts: Collection[str]) -> tuple[str, str]:
    """Return the unit and the decimal mark that these distinct cells show. Either may be empty.

    >>> tuple(map(infer_number_format, (["$1,234", "$12"], ["1.234", "12,5"], ["1,234"])))
    (('$', '.'), ('', ','), ('', ''))
    """
    durations = [text for text in texts if parse_duration(text) is not None]
    if durations:
        return MINUTES if {text.count(":") for text in durations} == {1, 2} else SECONDS, ""
    amounts = {text: amount for text in texts if (amount := parse_amount(text))}
    unit = next((amount.unit for amount in amounts.values() if amount.unit), "")
    marks = {mark for a in amounts.values() if len(a.values) == 1 for mark in a.values}
    if marks:
        return unit, "." if "." in marks else ","
    ambiguous = [text for text, amount in amounts.items() if amount.is_ambiguous]
    has_only_points = ambiguous and not any("," in text for text in ambiguous)
    if unit in _POINT_CURRENCIES or (not unit and has_only_points):
        return unit, "."
    if _MIN_GROUPED_CELLS <= len(ambiguous) < len(amounts):
        return unit, "." if "," in ambiguous[0] else ","
    return unit, ""
