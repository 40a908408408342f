"""Building a validated stream from a user's features and labels."""

from dataclasses import replace
from string.templatelib import Template
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats
from tuner.core.batch import Batch
from tuner.core.delay import NO_LABEL
from tuner.core.errors import InputError, Option
from tuner.core.task import REGRESSION
from tuner.datasets.label_runs import describe_label_grouping
from tuner.datasets.schema.labels import LabelError, ParsedLabels, factorize_values
from tuner.datasets.schema.precision import validate_range
from tuner.datasets.schema.rows import (
    as_features,
    is_table,
    normalize_column_names,
    take_rows,
    to_pandas,
)
from tuner.datasets.schema.targets import parse_target
from tuner.datasets.stream import Features, Stream, UnlabeledRows, compute_search_end
from tuner.datasets.weights import parse_weights, validate_total_weight
from tuner.io.parsing.cells import normalize_column_name, quote_text, truncate_text
from tuner.io.selection import NO_ENTITY, NO_TIME_COLUMN, Selection

if TYPE_CHECKING:
    import pandas as pd

    from tuner.datasets.schema.columns import Column
    from tuner.datasets.schema.date_columns import ParsedDates
    from tuner.datasets.time_order import TimeOrder

_MIN_SORTED_ROW_COUNT = 20
_ROWS_FOR_HINT = 1_000
_CLASSES_FOR_HINT = 10


def build_stream_from_pair(name: str, X: Any, y: Any, selection: Selection) -> Stream:
    """Return the stream of rows `X` with labels `y`, paired by position."""
    y = to_pandas(y)
    target = normalize_column_name(y.name) if getattr(y, "name", None) is not None else None
    if selection.target not in (None, target):
        raise InputError(
            t"{Option('target', selection.target)} is given, but y is the label. Omit it."
        )
    X, y = as_features(X, selection.rows), _as_column(y)[: selection.rows]
    if len(X) != len(y):
        raise InputError(f"X has {len(X):,} rows and y has {len(y):,}. Give each row one label.")
    selection = replace(selection, target=None)
    has_time = selection.time not in (None, NO_TIME_COLUMN)
    if not is_table(X) and (
        selection.categorical
        or selection.event_columns
        or selection.entity not in ((), (NO_ENTITY,))
        or has_time
    ):
        import pandas as pd

        X = normalize_column_names(pd.DataFrame(X, copy=False))
    if is_table(X):
        X = X[selection.filter_columns(list(X.columns))]
        selection = selection.resolve_names(list(X.columns))
        if target in X.columns:
            raise InputError(f"X still holds the label, {quote_text(target)}. Drop it from X.")
    else:
        selection.reject_column_options("X is a plain array")
    try:
        labels = parse_target(y, replace(selection, target=target))
    except LabelError as error:
        raise InputError(t"The label {error}") from None
    return _assemble_stream(name, X, labels, replace(selection, target=target))


def build_stream_from_table(name: str, table: pd.DataFrame, selection: Selection) -> Stream:
    """Return the stream of a DataFrame that holds its own label."""
    table = as_features(table, selection.rows) if table.empty else table.iloc[: selection.rows]
    table = normalize_column_names(table)
    names = list(table.columns)
    return split_label(
        name, table[selection.filter_columns(names)], selection.get_label_column(names), selection
    )


def split_label(
    name: str, table: pd.DataFrame, target: str, selection: Selection, *, written: bool = False
) -> Stream:
    """Return the stream of a table that holds just the selected rows and columns."""
    X, was_named = as_features(table.drop(columns=target)), selection.target is not None
    selection = replace(selection.resolve_names(list(table.columns)), target=target)
    for option in ("time", "id", "label_time", "weight"):
        if getattr(selection, option) == target:
            raise InputError(
                t"{quote_text(target)} is the label, so it cannot be {Option(option, target)}."
            )
    try:
        labels = parse_target(table[target], selection, is_text_file=written)
    except LabelError as error:
        hint = "" if was_named else _suggest_other_labels(X)
        raise InputError(t"The label, column {quote_text(target)}, {error}{hint}") from None
    return _assemble_stream(name, X, labels, selection)


def _as_column(y: Any) -> Any:
    # NumPy would turn a list's NaN into text, and pandas' own types into objects.
    labels = getattr(y, "array", y) if hasattr(y, "dtype") else np.asarray(y, dtype=object)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(f"y has shape {labels.shape}. Give each row one label.")
    return labels


def _suggest_other_labels(X: pd.DataFrame) -> Template:
    from tuner.datasets.schema.series import sample_texts

    counts = {name: len({*sample_texts(cells)}) for name, cells in X[:_ROWS_FOR_HINT].items()}
    likely = sorted(
        (n for n in counts if 2 <= counts[n] <= _CLASSES_FOR_HINT), key=counts.__getitem__
    )
    examples = f" (few values: {', '.join(map(truncate_text, likely[:5]))})" if likely else ""
    return (
        t" If the last column is not the label, name the right one with "
        t"{Option('target')}{examples}."
    )


def _assemble_stream(name: str, X: Features, labels: ParsedLabels, selection: Selection) -> Stream:
    """Return the stream of rows that are in the source's order."""
    y = labels.codes if labels.numbers is None else labels.numbers
    if labels.numbers is not None:
        selection = replace(selection, task=REGRESSION)
    if isinstance(X, np.ndarray):
        validate_range(X)
        order_error = describe_label_grouping(labels.codes, selection.time)
        stream = Stream(
            X,
            y,
            name,
            labels.classes,
            selection=selection,
            notes=labels.notes,
            order_error=order_error or _describe_sorted_numbers(labels, selection),
        )
        return _split_rows(stream, np.arange(len(X)), labels.codes != NO_LABEL)

    from tuner.datasets import events
    from tuner.datasets.schema.inference import infer_schema
    from tuner.datasets.time_order import order_table

    X, dates, order = order_table(X, labels.codes, selection)
    selection = replace(selection, time=order.column)
    rows = np.arange(len(X)) if order.rows is None else order.rows
    timing = _read_timing(X, labels.codes, dates, order, selection)
    feedback = events.analyze_feedback(timing.take(rows), labels.classes)
    is_scored = (labels.codes[rows] != NO_LABEL) & ~feedback.is_immature

    searched = rows[is_scored][: compute_search_end(int(is_scored.sum()))]
    dates = {column: parsed.select_rows(searched) for column, parsed in dates.items()}
    columns = infer_schema(take_rows(X, searched), selection, dates)
    ids = None
    if column := selection.id_column:
        events.validate_unique_ids(ids := events.parse_ids(X[column], column), column)
    elif selection.id is None:
        column, ids = events.infer_id_column(X, columns)
        selection = replace(selection, id=column)
    _store_numbers(X, columns)
    stream = Stream(
        X,
        y,
        name,
        labels.classes,
        selection=selection,
        notes=(*order.notes, *feedback.notes * (labels.numbers is None), *labels.notes),
        hold_back=feedback.hold_back,
        order_error=order.error or _describe_sorted_numbers(labels, selection),
        columns=columns,
        **replace(
            timing, ids=ids, weights=_read_weights(X, labels.codes, selection)
        ).get_metadata(),
    )
    return _split_rows(stream, rows, is_scored)


def _describe_sorted_numbers(labels: ParsedLabels, selection: Selection) -> Template | str:
    """Return why the row order is no time order, or ""."""
    if labels.numbers is None or selection.time is not None:
        return ""
    steps = np.diff(labels.numbers[labels.codes != NO_LABEL])
    if len(steps) < _MIN_SORTED_ROW_COUNT or steps.min() < 0 < steps.max():
        return ""
    return (
        t"The rows are sorted by label, and no column gives their time. A stream model would score "
        t"by repeating the previous label. Pass {Option('time', 'COLUMN')} to sort the rows, or "
        t"{Option('time', NO_TIME_COLUMN)} if they really arrived in this order."
    )


def _read_weights(X: pd.DataFrame, codes: Codes, selection: Selection) -> Floats | None:
    """Return the weights in the source's order. An unlabeled row needs none."""
    from tuner.datasets.schema.inference import infer_schema
    from tuner.datasets.schema.series import parse_number_column

    if (name := selection.weight) is None:
        return None
    options = Selection(use=(name,), time=NO_TIME_COLUMN, decimal=selection.decimal)
    (column,) = infer_schema(X[[name]], options)
    numbers = parse_number_column(X[name], replace(column, kind="numeric"))
    weights = parse_weights(np.where(codes == NO_LABEL, 1, numbers), len(X), name)
    validate_total_weight(weights[codes != NO_LABEL])
    return weights


def _read_timing(
    X: pd.DataFrame, y: Codes, dates: dict[str, ParsedDates], order: TimeOrder, selection: Selection
) -> Batch:
    """Return the rows' labels, times and label times, in the source's order."""
    from tuner.datasets.events import parse_label_times, validate_label_times
    from tuner.datasets.schema.date_columns import build_date_column

    ranks = slice(None) if order.rows is None else order.rows.argsort()
    times = None if order.times is None else order.times[ranks].view("M8[us]").astype("M8[ns]")
    steps, label_times = None if order.steps is None else order.steps[ranks], None
    if name := selection.label_time:
        time = selection.time
        column = build_date_column(time, dates[time], selection, True) if time in dates else None
        label_times = parse_label_times(X[name], name, column)
        assert times is not None
        validate_label_times(label_times, times, y != NO_LABEL, name)
    return Batch(y, y, times=times, time_steps=steps, label_times=label_times)


def _store_numbers(X: pd.DataFrame, columns: tuple[Column, ...]) -> None:
    """Check numeric columns before any row moves, so that a message names the file's own row."""
    from tuner.datasets.schema.decimal_resolution import validate_single_mark
    from tuner.datasets.schema.series import has_number_type, parse_number_column

    for column in columns:
        if column.decimal and not has_number_type(X[column.name]):
            validate_single_mark(X[column.name], column)
        if column.is_scaled:
            numbers = parse_number_column(X[column.name], column)
            validate_range(numbers[:, np.newaxis], [column.name])
            if column.kind == "numeric" and not has_number_type(X[column.name]):
                X[column.name] = numbers


def _split_rows(stream: Stream, rows: NDArray[np.intp], is_scored: NDArray[np.bool_]) -> Stream:
    """Return the stream of `rows[is_scored]`, in that order, with the others as unlabeled rows."""
    if is_scored.all() and (rows[1:] > rows[:-1]).all():
        return stream
    scored, others = rows[is_scored], rows[~is_scored]
    y, classes, other_y = stream.y[scored], stream.classes, stream.y[others]
    if not stream.is_regression:
        y, kept = factorize_values(y)
        # The last entry is for NO_LABEL. A class that only held-back rows have gets no code either.
        codes = np.full(len(classes) + 1, NO_LABEL, np.int32)
        codes[kept] = np.arange(len(kept))
        classes, other_y = classes[kept], codes[other_y]
    metadata = Batch(stream.y, **stream.get_metadata())
    unlabeled = UnlabeledRows(
        take_rows(stream.X, others),
        other_y,
        labeled_before=is_scored.cumsum()[~is_scored],
        **metadata.take(others).get_metadata(),
    )
    return replace(
        stream,
        X=take_rows(stream.X, scored),
        y=y,
        classes=classes,
        unlabeled=unlabeled if len(others) else None,
        file_rows=np.concatenate([scored, others]),
        **metadata.take(scored).get_metadata(),
    )
