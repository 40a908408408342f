"""Tokenizing ARFF as Weka does, and parsing its header."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from tuner.core import limits
from tuner.core.errors import InputError
from tuner.io.parsing.cells import parse_number, quote_text

# Commas count as spaces. A quotation mark opens a string only at the start of a token.
_TOKEN = re.compile(
    r"""[^\s,{}%'"][^\s,{}%]*|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[{}'"]|%.*""", re.ASCII
)
_ESCAPE = re.compile(r"\\(u00[0-9a-fA-F]{2}|.)")
_ESCAPED_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}
_KINDS = dict.fromkeys(("numeric", "real", "integer"), "numeric")
_KINDS |= {"string": "string", "date": "date"}
QUOTES = ("'", '"')


@dataclass(frozen=True)
class Attribute:
    """A declared column: numeric, string, nominal with `values`, or date with a `pattern`."""

    name: str
    kind: str
    values: tuple[str, ...] = ()
    pattern: str | None = None

    @cached_property
    def categories(self) -> pa.Array:
        """The nominal values, for Arrow."""
        return pa.array(self.values, pa.string())

    def get_code(self, text: str | None) -> int | None:
        """Return a nominal value's index. MOA writes `1.0` for the value `1`."""
        if text is None or text in self._codes:
            return self._codes.get(text)
        return self._codes_by_number.get(parse_number(text))

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {value: code for code, value in enumerate(self.values)}

    @cached_property
    def _codes_by_number(self) -> dict[float | None, int | None]:
        codes: dict[float | None, int | None] = {None: None}
        for code, number in enumerate(map(parse_number, self.values)):
            is_ambiguous = number in codes or math.isnan(number or 0)
            codes[number] = None if is_ambiguous else code
        return codes


def split_tokens(line: str) -> list[str]:
    r"""Return a line's tokens, still quoted, and its braces, without any comment.

    >>> split_tokens("1.5\t'a, b',{2} % weighted")
    ['1.5', "'a, b'", '{', '2', '}']
    """
    tokens = _TOKEN.findall(line)
    return tokens[:-1] if tokens and tokens[-1][0] == "%" else tokens


def unquote_token(token: str) -> str:
    """Return `token` without its quotes and escapes."""
    return _ESCAPE.sub(_decode_escape, token[1:-1]) if token.startswith(QUOTES) else token


def _decode_escape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED_CHARACTERS.get(code, code)


def make_line_error(line_number: int, line: str, fix: str) -> InputError:
    """Return the error for a line, counted from 1."""
    return InputError(f"Line {line_number} is not valid ARFF: {quote_text(line.strip())}. {fix}")


def read_header(lines: Iterator[str]) -> tuple[list[Attribute], int]:
    """Consume `lines` through `@data`. Return the attributes and the number of lines consumed."""
    hint = "A file needs @relation, @attribute lines, @data, and then its rows."
    attributes: list[Attribute] = []
    tokens: list[str] = []
    for line_number, line in enumerate(lines, 1):
        tokens += split_tokens(line)
        keyword = tokens[0].lower() if tokens else "@relation"
        if keyword == "@data" and attributes:
            return attributes, line_number
        if keyword == "@attribute":
            if "{" in tokens and "}" not in tokens:
                continue  # A list of values may run over several lines.
            if (attribute := _parse_attribute(*tokens[1:])) is None:
                fix = "Give a name, quoted if it has spaces, and numeric, string, date or {a,b}."
                raise make_line_error(line_number, line, fix)
            attributes.append(attribute)
            limits.validate_size(0, len(attributes) - 1)
        elif keyword != "@relation":
            raise make_line_error(line_number, line, hint)
        tokens = []
    raise InputError(f"This is not valid ARFF: no @data follows complete declarations. {hint}")


def _parse_attribute(name: str = "", kind: str = "", *rest: str) -> Attribute | None:
    if {name, *rest} & {*QUOTES, "{"}:
        return None
    if kind == "{":
        values = tuple(dict.fromkeys(map(unquote_token, rest[:-1])))
        return Attribute(unquote_token(name), "nominal", values) if rest[-1:] == ("}",) else None
    if kind.lower() not in _KINDS:
        return None
    # What follows a number's type is a range, which Weka does not enforce either.
    pattern = " ".join(map(unquote_token, rest)) or None
    return Attribute(unquote_token(name), _KINDS[kind.lower()], pattern=pattern)
