"""The errors that users see as one message, without a traceback.

A message that names an option or a data row is a template string, whose `Option` and `DataRow`
fields stay structured until the message is formatted for Python or for the command line.

>>> error = InputError(t"{Option('label_delay', '3x')} is not a duration.")
>>> str(error), error.format(for_cli=True)
("label_delay='3x' is not a duration.", '--label-delay 3x is not a duration.')
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from string.templatelib import Template, convert
from typing import Any, Self


@dataclass(frozen=True)
class Option:
    """An option by its Python keyword, with the value that was given or is suggested."""

    keyword: str
    value: Any = None

    def format(self, for_cli: bool) -> str:
        if not for_cli:
            return f"{self.keyword}={'' if self.value is None else repr(self.value)}"
        flag = self.keyword.replace("_", "-")
        if self.value is False:
            return f"--no-{flag}"
        return f"--{flag}" if self.value is None or self.value is True else f"--{flag} {self.value}"


@dataclass(frozen=True)
class DataRow:
    """A row by its index from 0. It is shown counted from 1, without the header."""

    index: int

    def format(self, for_cli: bool) -> str:
        return str(self.index + 1)


type MessagePart = str | Option | DataRow


class TunerError(Exception):
    """An error whose `args` are the parts of its message. It may be a field of another one."""

    def __init__(self, *message: MessagePart | Template) -> None:
        super().__init__(*(part for item in message for part in _split_message(item)))

    def __str__(self) -> str:
        return self.format(for_cli=False)

    def format(self, for_cli: bool) -> str:
        """Return the message with options as command-line flags, or as Python keywords."""
        return "".join(p if isinstance(p, str) else p.format(for_cli) for p in self.args)

    def shift_rows(self, offset: int) -> Self:
        """Add `offset` to each row index, for an error that was raised on one chunk of a source."""
        self.args = tuple(
            DataRow(part.index + offset) if isinstance(part, DataRow) else part
            for part in self.args
        )
        return self


class InputError(TunerError, ValueError):
    """Invalid input. The message gives the parameter, the value, the rule and the fix."""


class Failure(TunerError, RuntimeError):
    """The input was valid, but the work could not be done."""


def _split_message(value: Any) -> Iterator[MessagePart]:
    if isinstance(value, TunerError):
        yield from value.args
    elif isinstance(value, Template):
        for item in value:
            if isinstance(item, str):
                yield item
            elif isinstance(item.value, Option | DataRow | Template | TunerError):
                yield from _split_message(item.value)
            else:
                yield format(convert(item.value, item.conversion), item.format_spec)
    else:
        yield value if isinstance(value, Option | DataRow) else str(value)


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> InputError:
    """Return the error for a misspelled name, which suggests the nearest valid one.

    >>> print(make_unknown_name_error("metric", "kapa", ["accuracy", "kappa"]))
    Unknown metric 'kapa'. Did you mean 'kappa'? Choose from: accuracy, kappa.
    """
    names = {option.lower(): option for option in valid_names}
    nearest = get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
    options = list(names.values())
    listed = ", ".join(options[:30]) + (", …" if len(options) > 30 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed}.")
