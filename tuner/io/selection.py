"""Which rows and columns of their data a user asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from tuner.core.errors import InputError, Option, make_unknown_name_error
from tuner.core.task import TASK_NAMES
from tuner.io.parsing.cells import find_columns, normalize_column_name, quote_text, truncate_text

NO_TIME_COLUMN = NO_ID_COLUMN = NO_ENTITY = "none"
_DELIMITERS = {c for c in map(chr, range(1, 128)) if not c.isalnum() and c not in '"\r\n'}
_NAMED_DELIMITERS = {"tab": "\t", r"\t": "\t", "space": " "}  # These are hard to type in a shell.


@dataclass(frozen=True)
class Selection:
    """The options for reading data. Each field is a keyword in Python and an option of commands."""

    target: str | None = None
    drop: tuple[str, ...] = ()
    use: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    # The column that orders the rows, or "none" for the order in which they stand.
    time: str | None = None
    rows: int | None = None
    sheet: str | None = None
    query: str | None = None
    # Each of these is inferred from the first lines, unless it is given.
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None  # Of a text file. None is UTF-8.
    # The column that identifies a row, or "none" for no such column. Never a feature.
    id: str | None = None
    # The column that says when each label became known. Never a feature.
    label_time: str | None = None
    # The column of sample weights. Never a feature.
    weight: str | None = None
    # One of TASK_NAMES. None is inferred from the labels, and is replaced only under regression.
    task: str | None = None
    # Each is COLUMN or NAME=COLUMN,COLUMN. Without any they are detected, unless it is "none".
    entity: tuple[str, ...] = ()

    @classmethod
    def from_options(cls, **options: Any) -> Selection:
        """Take the options as users give them: a column by name or number, or several."""
        for name in options.keys() - cls.__dataclass_fields__.keys():
            raise make_unknown_name_error("option", name, cls.__dataclass_fields__)
        given = {name: value for name, value in options.items() if value is not None}
        for name in given.keys() & {"target", "time", "id", "label_time", "weight"}:
            given[name] = normalize_column_name(given[name])
        for name in given.keys() & {"drop", "use", "categorical", "entity"}:
            columns = [given[name]] if isinstance(given[name], str | int) else given[name]
            given[name] = tuple(map(normalize_column_name, columns))
        for name in ("time", "id"):
            if given.get(name, "").lower() == NO_TIME_COLUMN:
                given[name] = NO_TIME_COLUMN
        if "sheet" in given:
            given["sheet"] = str(given["sheet"])
        if isinstance(given.get("delimiter"), str):
            given["delimiter"] = _NAMED_DELIMITERS.get(given["delimiter"], given["delimiter"])
        return cls(**given)

    def __post_init__(self) -> None:
        if self.rows is not None and (not isinstance(self.rows, Integral) or self.rows < 1):
            raise InputError(t"{Option('rows', self.rows)} is invalid. Use an integer from 1 up.")
        if self.task not in (None, *TASK_NAMES):
            raise make_unknown_name_error("task", str(self.task), TASK_NAMES)
        if self.delimiter not in (None, *_DELIMITERS):
            raise InputError(
                t"{Option('delimiter', self.delimiter)} is invalid. Use one ASCII character other "
                t"than a letter, a digit or a quotation mark, or write tab."
            )
        if self.decimal not in (None, ".", ","):
            raise InputError(
                t"{Option('decimal', self.decimal)} is invalid. Use a point or a comma."
            )
        if not isinstance(self.header, bool | None):
            raise InputError(t"{Option('header', self.header)} is invalid. Use True or False.")
        if not isinstance(self.query, str | None):
            raise InputError(f"query is a {type(self.query).__name__}. Give the SQL as text.")
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except LookupError, TypeError, ValueError:
            raise InputError(
                t"{Option('encoding', self.encoding)} is not a text encoding. "
                t"Use a name such as utf-8, cp1252 or utf-16."
            ) from None

    @property
    def id_column(self) -> str | None:
        return None if self.id == NO_ID_COLUMN else self.id

    @property
    def event_columns(self) -> tuple[str, ...]:
        """The id, the label time and the weight, where they are given."""
        names = self.id_column, self.label_time, self.weight
        return tuple(name for name in names if name is not None)

    def filter_columns(self, names: Sequence[str]) -> list[str]:
        """Return the names that are not dropped. The time and the event columns are always read."""
        dropped = {_resolve_column(name, names) for name in self.drop} - self._find_metadata(names)
        if self.target is not None and _resolve_column(self.target, names) in dropped:
            raise InputError(f"{quote_text(self.target)} is the label, so it cannot be dropped.")
        return [name for name in names if name not in dropped]

    def get_label_column(self, names: Sequence[str]) -> str:
        """Return the name of the label's column: the target, or else the last that is kept."""
        kept = self.filter_columns(names)
        if len(kept) < 2:
            raise InputError(
                f"The columns to use are {[*map(truncate_text, kept)]}. "
                "Give a label and at least one other column."
            )
        if self.target is not None:
            return _resolve_column(self.target, names)
        metadata = self._find_metadata(names)
        return next((name for name in reversed(kept) if name not in metadata), kept[-1])

    def resolve_names(self, names: Sequence[str]) -> Selection:
        """Return the selection with its columns named exactly as they are among the kept ones."""
        dropped = {*map(str.casefold, self.drop)} - {*map(str.casefold, names)}
        for name in (*self.use, *self.categorical):
            if name.casefold() in dropped:
                raise InputError(f"{quote_text(name)} is both dropped and to be used. Choose one.")
        resolved = replace(
            self,
            use=tuple(_resolve_column(name, names) for name in self.use),
            categorical=tuple(_resolve_column(name, names) for name in self.categorical),
            time=self._find_time_column(names) or self.time,
            id=(self.id_column and _resolve_column(self.id_column, names)) or self.id,
            label_time=self.label_time and _resolve_column(self.label_time, names),
            weight=self.weight and _resolve_column(self.weight, names),
        )
        for option in ("id", "label_time", "weight"):
            name = getattr(resolved, option)
            if name in resolved.event_columns and name in (*resolved.use, *resolved.categorical):
                raise InputError(
                    t"{Option(option, name)} is never a feature, so it cannot be named by "
                    t"{Option('use')} or {Option('categorical')} too. Choose one."
                )
        if resolved.label_time is not None and resolved.label_time in (resolved.time, resolved.id):
            raise InputError(
                t"{Option('label_time', resolved.label_time)} is the row's time or id too. "
                t"Name the column that says when each label became known."
            )
        return resolved

    def resolve_entities(self, names: Sequence[str]) -> dict[str, tuple[str, ...]] | None:
        """Return each declared entity's columns among `names`, or None if they are detected."""
        if self.entity in ((), (NO_ENTITY,)):
            return {} if self.entity else None
        entities: dict[str, tuple[str, ...]] = {}
        for text in self.entity:
            is_group = "=" in text and find_columns([text], names)[0] is None
            name, _, listed = text.partition("=") if is_group else ("", "", text)
            parts = listed.split(",") if is_group else [listed]
            columns = tuple(_resolve_column(part.strip(), names) for part in parts)
            if reserved := {*columns} & {self.time, *self.event_columns}:
                raise InputError(
                    t"{Option('entity', text)} names {quote_text(min(reserved))}, which is the "
                    t"time, id, label time or weight. Name a column whose values recur."
                )
            name = name.strip() or columns[0]
            entities[name] = tuple(dict.fromkeys(entities.get(name, ()) + columns))
        return entities

    def _find_metadata(self, names: Sequence[str]) -> set[str | None]:
        """Rows to predict need no id or label time, so only `resolve_names` requires them."""
        indices = find_columns(self.event_columns, names)
        return {self._find_time_column(names), *(names[i] for i in indices if i is not None)}

    def _find_time_column(self, names: Sequence[str]) -> str | None:
        return (
            None if self.time in (None, NO_TIME_COLUMN) else _resolve_column(str(self.time), names)
        )

    def count_rows(self, n_rows: int) -> int:
        """Return how many of `n_rows` rows are kept."""
        return n_rows if self.rows is None else min(n_rows, self.rows)

    def reject_column_options(self, source: str) -> None:
        """Refuse the options that name a column, for a source that has no named columns."""
        for option in (
            "drop",
            "target",
            "use",
            "categorical",
            "time",
            "id",
            "label_time",
            "weight",
            "entity",
        ):
            if getattr(self, option) not in (None, (), NO_TIME_COLUMN, (NO_ENTITY,)):
                raise InputError(t"{Option(option)} names a column, but {source}. Leave it out.")


def _resolve_column(name: str, names: Sequence[str]) -> str:
    (index,) = find_columns([name], names)
    if index is None:
        raise make_unknown_name_error("column", name, map(truncate_text, names))
    return names[index]
