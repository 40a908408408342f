"""From users' raw rows to the matrix that learners take."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tuner.core import limits
from tuner.core.arrays import Matrix
from tuner.core.errors import InputError
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.entities import Entity
from tuner.datasets.schema.precision import is_finite
from tuner.datasets.schema.presence import MIN_ROWS_TO_REJECT, PresenceCheck, has_value
from tuner.datasets.schema.rows import as_features, as_records, as_rows, is_table, to_pandas
from tuner.datasets.stream import Features, Stream, Times
from tuner.datasets.summary import format_data_summary
from tuner.features import fitting
from tuner.features.calendar import read_times
from tuner.features.categories import SPARE_BITS, OneHotEncoder
from tuner.features.column_reader import ColumnReader, iter_cells
from tuner.features.encoder import Encoder
from tuner.features.layout import SWITCHES, FeatureBlock
from tuner.features.plan import EncodingPlan, get_age_columns
from tuner.features.scaling import NumericColumns, Scale, Scaling, iter_row_blocks
from tuner.io.parsing.cells import quote_text, truncate_text
from tuner.io.selection import Selection

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_MICROSECONDS, _NANOSECONDS = np.dtype("M8[us]"), np.dtype("M8[ns]")


@dataclass(frozen=True)
class Encoding:
    """Scaled numbers, one-hot blocks and `spare` columns, and then the optional `blocks`.

    A plain array has no `columns`: all of its columns are numeric, and go by their numbers.

    >>> rows = [{"age": 20, "plan": "free"}, {"age": 40, "plan": "paid"}]
    >>> encoding = Encoding.fit(rows, "standard", warm_up_end=2, search_end=2)
    >>> encoding.transform({"plan": "paid", "age": 50})[:, :3]
    array([[2., 0., 1.]], dtype=float32)
    """

    scaling: Scaling
    columns: tuple[Column, ...] = ()
    # Whether later rows may hold what the searched ones did not. The defaults are format 1's.
    open_ended: bool = False
    spare: int = 0
    ages: Scaling | None = None
    # For each used column, how many rows without a value are rejected. 0 is no limit.
    gap_limits: tuple[int, ...] = ()
    entities: tuple[Entity, ...] = ()

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    def __post_init__(self) -> None:
        if self.columns and len(self._scaled) != self.scaling.n_columns:
            raise ValueError("the scaling must have as many columns as are numeric")
        if self.spare and not SPARE_BITS <= self.spare <= limits.MAX_COLUMNS:
            raise ValueError(f"spare must be 0, or from {SPARE_BITS} to {limits.MAX_COLUMNS}")
        if self.ages and not 0 < self.ages.width == len(get_age_columns(self.columns)[1]):
            raise ValueError("ages must have a column for each date beside the time")
        if len(self.gap_limits) not in (0, len(self._used)) or min((0, *self.gap_limits)) < 0:
            raise ValueError("gap_limits must have a count for each used column")
        if not all(entity.is_valid(self._used) for entity in self.entities):
            raise ValueError("entities must refer to used columns")
        if not self.width:
            raise ValueError("at least one column must be used")

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_stream(cls, stream: Stream, scale: Scale, n_rows: int | None = None) -> Encoding:
        """Fit on a stream's warm-up and searched rows, or else on all its first `n_rows`."""
        rows, warm_up_end = stream.X[: n_rows or stream.search_end], n_rows or stream.warm_up_end
        encoding = cls._fit_columns(rows, stream.columns, scale, warm_up_end, stream.kind == "user")
        if n_rows is None:  # Only stationary models give it, and they have no history.
            encoding = encoding._add_entities(rows, stream.selection)
        if len(stream) * encoding.width > limits.MAX_CELLS:
            encoding = replace(encoding, spare=min(encoding.spare, fitting.MIN_SPARE_COLUMNS))
        fitting.validate_cell_count(stream.columns, len(stream), encoding.width)
        return encoding

    @classmethod
    def fit(cls, X: Any, scale: Scale, *, warm_up_end: int, search_end: int) -> Encoding:
        """Choose columns and categories by `X[:search_end]`, and scale by `X[:warm_up_end]`."""
        rows = as_features(X, search_end)
        columns: tuple[Column, ...] = ()
        if is_table(rows):
            from tuner.datasets.schema.inference import infer_schema

            columns = infer_schema(rows, Selection())
        encoding = cls._fit_columns(
            rows, columns, scale, min(warm_up_end, len(rows)), open_ended=True
        )
        return encoding._add_entities(rows, Selection())

    def refit(self, X: Features, scale: Scale) -> Encoding:
        """Return the encoding of the same columns, scaled by these rows, without entities."""
        rows: Any = X
        if self.columns or is_table(X):
            rows = self._get_parts(SWITCHES)[0].read_columns(X)
        columns = self.columns or (self._scaled if is_table(X) else ())
        return self._fit_columns(rows, columns, scale, len(X), self.open_ended)

    @classmethod
    def _fit_columns(
        cls,
        rows: Any,
        columns: tuple[Column, ...],
        scale: Scale,
        warm_up_end: int,
        open_ended: bool,
    ) -> Encoding:
        if not columns:
            return cls(fitting.fit_array(rows, scale, warm_up_end, open_ended), (), open_ended)
        fitting.validate_usable_columns(columns)
        return cls(
            fitting.fit_numbers(rows, columns, scale, warm_up_end, open_ended),
            columns,
            open_ended,
            fitting.compute_spare_width(columns) if open_ended else 0,
            fitting.fit_ages(rows, columns, scale, warm_up_end),
            fitting.fit_gap_limits(rows, columns),
        )

    @property
    def scale(self) -> Scale:
        """How the numeric columns are scaled."""
        return self.scaling.scale

    @property
    def width(self) -> int:
        """The number of columns that `transform` returns."""
        return self._plan.width

    @property
    def categories(self) -> tuple[tuple[int, int], ...]:
        """The (start, stop) of the one-hot blocks that are not optional, and of the spare one."""
        return tuple(self._plan.categories)

    @property
    def blocks(self) -> tuple[FeatureBlock, ...]:
        """The optional features, which follow all others."""
        return tuple(self._plan.blocks)

    @property
    def sources(self) -> tuple[str | None, ...]:
        """The raw column of each scaled number, before PCA, and of each further encoded column."""
        return (*self._scaled_names, *self._plan.sources)

    @cached_property
    def time_column(self) -> str | None:
        return next((column.name for column in self.columns if column.is_time), None)

    @cached_property
    def used_names(self) -> frozenset[str]:
        return frozenset(column.name for column in self.columns if column.is_used)

    def transform(self, X: Any, switches: tuple[str, ...] = SWITCHES) -> Matrix:
        """Encode a DataFrame, an array, a dict or a list of dicts.

        Named columns may come in any order, among others. An array holds the columns that `fit`
        saw, in order. A row's result does not depend on the rows that come with it, unless they
        contradict the decimal mark (see `DecimalResolver`). The blocks of other `switches` than
        these stay at zero, and their columns need not be given.
        """
        X, (reader, encoders) = to_pandas(X), self._get_parts(switches)
        if not (self.columns or is_table(X) or as_records(X)):
            X = as_rows(X)
            reader.validate_width(X.shape[1])
            if X.dtype.kind in "biuf" and self.scale == "none" and is_finite(X):
                return np.ascontiguousarray(X, dtype=np.float32)
            if X.dtype.kind in "biuf":
                return self._encode_numbers(X.T, len(X))
        cells = reader.read(X)
        if isinstance(cells, list):
            numbers = [[row[name] for name in self._scaled_names] for row in cells]
            # Python numbers need no parsing, unless they stand for dates.
            if self._has_trend or not {float, int}.issuperset(map(type, chain(*numbers))):
                cells = self._resolve_rows(cells)
                numbers = [
                    [c.parse_number(row[c.name], i) for c in self._scaled]
                    for i, row in enumerate(cells)
                ]
            encoded = np.zeros((len(cells), self._plan.width), np.float32)
            if self._scaled and cells:
                scaled = self.scaling.transform(np.array(numbers, float), self._scaled_names)
                encoded[:, : scaled.shape[1]] = scaled
            for i, row in enumerate(cells):
                for encoder in encoders:
                    encoder.write_row(row, encoded, i)
            return encoded

        from tuner.datasets.schema.decimal_resolution import DecimalResolver
        from tuner.datasets.schema.series import parse_number_column

        cells |= DecimalResolver(self._scaled).parse_ambiguous(cells)
        encoded = self._encode_numbers(
            [parse_number_column(cells[c.name], c) for c in self._scaled], len(X)
        )
        for encoder in encoders:
            encoder.write(cells, encoded)
        return encoded

    def parse_times(self, X: Any) -> Times | None:
        """Return raw rows' times, NaT where one is missing, or None without a time column."""
        if self.time_column is None:
            return None
        time, reader = self._time_parts
        if isinstance(cells := reader.read(X), list):
            times = [time.parse_timestamp(r[time.name], i).instants for i, r in enumerate(cells)]
            return np.array(times, _MICROSECONDS).astype(_NANOSECONDS)
        return read_times(cells, [time])[0].view(_MICROSECONDS).astype(_NANOSECONDS)

    def validate_columns(self, X: Any, ignored: Iterable[Any] = ()) -> None:
        """Reject named columns that the encoding would drop, other than the `ignored` ones."""
        reader = self._get_parts(SWITCHES)[0]
        if unknown := reader.find_unknown_columns(X, ignored):
            raise InputError(
                f"X has columns that the model's encoding does not know, and that it would not "
                f"learn from: {', '.join(map(quote_text, unknown[:10]))}. Remove them, tune the "
                "model on a table that has them, or set encoding=None to fit on numeric columns "
                "as given."
            )

    def validate_presence(self, X: Any, switches: tuple[str, ...] = SWITCHES) -> None:
        """Reject rows in all of which a column that had values in training has none."""
        X = to_pandas(X)
        is_sized = is_table(X) or isinstance(X, list | tuple | np.ndarray)
        if self.gap_limits and is_sized and len(X) >= MIN_ROWS_TO_REJECT:
            check = self.build_presence_check(switches)
            check.update(X)
            check.validate()

    def build_presence_check(
        self, switches: tuple[str, ...], ignored: Collection[str] = ()
    ) -> PresenceCheck:
        """Return the check of the columns that these `switches` need, other than `ignored`."""
        reader, encoders = self._get_parts(switches)
        columns = {c.name: c for c in self._used}
        one_hots = {
            e.names[0]: e for e in encoders if isinstance(e, OneHotEncoder) and not e.switch
        }

        def is_value(name: str, cell: Any) -> bool:
            one_hot = one_hots.get(name)
            return has_value(cell, columns[name]) and (not one_hot or one_hot.can_parse(cell))

        def find_empty(X: Any, names: Iterable[str]) -> list[str]:
            cells = reader.read(X)
            return [n for n in names if not any(is_value(n, c) for c in iter_cells(cells, n))]

        checked = set(reader.required_names).difference(ignored)
        gaps = zip(columns, self.gap_limits, strict=False)
        return PresenceCheck({name: n for name, n in gaps if n and name in checked}, find_empty)

    def to_dict(self) -> dict[str, Any]:
        """Return the encoding as values that TOML and JSON both hold exactly."""
        return _build_adapter().dump_python(self, mode="json", exclude_defaults=True)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Encoding:
        """Undo `to_dict`, also that of format 1."""
        from pydantic import ValidationError

        try:
            return _build_adapter().validate_python(values)
        except ValidationError as error:
            first = error.errors()[0]
            location = truncate_text(".".join(map(str, ("encoding", *first["loc"]))))
            raise InputError(
                f"The encoding is malformed at {location}: {first['msg']}. Export it again."
            ) from error

    def _add_entities(self, rows: Any, selection: Selection) -> Encoding:
        if not self.columns:
            return self

        from tuner.datasets.schema.entity_detection import infer_entities

        declared = selection.resolve_entities(self._names)
        return replace(self, entities=infer_entities(rows, self.columns, declared))

    def _resolve_rows(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return the rows with their ambiguous numbers parsed, as they would be in a table."""
        texts = [(c, cell) for c in self._scaled for r in rows if type(cell := r[c.name]) is str]
        if not any(("." if column.decimal == "," else ",") in text for column, text in texts):
            return rows

        import pandas as pd

        from tuner.datasets.schema.decimal_resolution import DecimalResolver

        table = {
            c.name: pd.Series([row[c.name] for row in rows], dtype=object) for c in dict(texts)
        }
        parsed = DecimalResolver(self._scaled).parse_ambiguous(table)
        return [row | {name: parsed[name][i] for name in parsed} for i, row in enumerate(rows)]

    def _encode_numbers(self, numbers: NumericColumns, n_rows: int) -> Matrix:
        """Return a new matrix with the scaled numbers in place, and zeros elsewhere."""
        encoded = np.zeros((n_rows, self._plan.width), dtype=np.float32)
        for start, rows in iter_row_blocks(numbers, n_rows):
            scaled = self.scaling.transform(rows, self._scaled_names, start)
            encoded[start : start + len(rows), : self.scaling.width] = scaled
        return encoded

    def _get_parts(self, switches: tuple[str, ...]) -> tuple[ColumnReader, list[Encoder]]:
        if switches not in self._parts_by_switches:
            encoders = [e for e in self._plan.encoders if e.switch is None or e.switch in switches]
            required = [*self._scaled_names, *(name for e in encoders for name in e.names)]
            reader = ColumnReader([*dict.fromkeys(required)], self._names, bool(self.columns))
            self._parts_by_switches[switches] = reader, encoders
        return self._parts_by_switches[switches]

    @cached_property
    def _parts_by_switches(self) -> dict[tuple[str, ...], tuple[ColumnReader, list[Encoder]]]:
        return {}

    @cached_property
    def _time_parts(self) -> tuple[Column, ColumnReader]:
        time = next(column for column in self.columns if column.is_time)
        return time, ColumnReader([time.name], self._names, is_named=True)

    @cached_property
    def _plan(self) -> EncodingPlan:
        return EncodingPlan(self.columns, self.scaling.width, self.spare, self.ages, self.entities)

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns or self._scaled)

    @cached_property
    def _used(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.is_used)

    @cached_property
    def _scaled(self) -> tuple[Column, ...]:
        if not self.columns:
            return tuple(Column(str(i), "numeric") for i in range(self.scaling.n_columns))
        return tuple(column for column in self.columns if column.is_scaled)

    @cached_property
    def _has_trend(self) -> bool:
        return any(column.trend for column in self._scaled)

    @cached_property
    def _scaled_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self._scaled)


def format_encoding_summary(stream: Stream, encoding: Encoding) -> str:
    """Return what was read and how it is used, as a few lines that are safe in a terminal."""
    return format_data_summary(stream, encoding.columns, encoding.entities)


@cache
def _build_adapter() -> TypeAdapter[Encoding]:
    from pydantic import TypeAdapter

    return TypeAdapter(Encoding)
