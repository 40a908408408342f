"""The text summary of a stream's rows, label and schema."""

from collections.abc import Iterator, Sequence

import numpy as np

from tuner.datasets.leakage import find_target_leakage, format_leakage_warnings
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.entities import Entity
from tuner.datasets.schema.spelling import normalize_category
from tuner.datasets.stream import Stream
from tuner.io.parsing.amounts import BOOLEAN
from tuner.io.parsing.cells import format_cell, truncate_text
from tuner.io.parsing.dates import format_time

_MAX_LISTED = 10
_HEADINGS = {
    "numeric": "Numeric",
    "categorical": "Categorical",
    "many values": "High-cardinality",
    "text": "Text",
    "open": "Constant or empty so far, and used once they vary",
}


def format_data_summary(
    stream: Stream, columns: Sequence[Column], entities: Sequence[Entity] = ()
) -> str:
    """Return a few lines of plain text. A plain array has no `columns`: all are numeric."""
    selection, size = stream.selection, _format_count(len(stream), "row", "rows")
    if n_unlabeled := len(stream.unlabeled or ()) - len(stream.held_back or ()):
        size += f", and {n_unlabeled:,} without a label (neither scored nor learned)"
    label = f"{truncate_text(selection.target)}, " if selection.target else ""
    lines = [
        f"{truncate_text(stream.name)}: {size}",
        f"Label: {label}{_describe_labels(stream)}",
    ]
    if stream.times is not None:
        first, held_out, last = stream.times[[0, min(stream.search_end, len(stream) - 1), -1]]
        lines.append(
            f"Time: {truncate_text(selection.time)}, {format_time(first)} to {format_time(last)}; "
            f"the last third starts on {format_time(held_out)}"
        )
    if (keys := stream.tie_keys) is not None and (keys[1:] == keys[:-1]).any():
        lines.append("Rows that share a timestamp are predicted together, and then learned")
    if selection.id_column:
        lines.append(f"Id: {truncate_text(selection.id_column)}")
    if selection.label_time:
        lines.append(f"Label time: {truncate_text(selection.label_time)}")
    if selection.weight:
        lines.append(f"Weight: {truncate_text(selection.weight)}")
    if not columns:
        lines.append(f"Numeric: {_format_count(stream.X.shape[1], 'column', 'columns')}")
    lines += _iter_column_lines(columns)
    if entities:
        used = [column for column in columns if column.is_used]
        lines.append(f"Entities: {_format_list([e.format(used) for e in entities], '; ')}")
    if selection.drop:
        lines.append(f"Dropped on request: {_format_list([*map(truncate_text, selection.drop)])}")
    warnings = format_leakage_warnings(find_target_leakage(stream))
    return "\n  ".join([*lines, *stream.notes, *_iter_merge_lines(stream, columns), *warnings])


def _describe_labels(stream: Stream) -> str:
    if stream.is_regression:
        y = stream.y
        return f"a number from {y.min():,.8g} to {y.max():,.8g}, so the task is regression"
    classes = [
        f"{truncate_text(label)} {fraction:.1%}"
        for label, fraction in zip(stream.classes, np.bincount(stream.y) / len(stream), strict=True)
    ]
    text = f"{_format_count(len(classes), 'class', 'classes')} ({_format_list(classes)})"
    if len(classes) > 2 and stream.classes.dtype.kind in "iuf":
        text += ", so the task is classification (--task regression takes them as numbers)"
    return text


def _iter_column_lines(columns: Sequence[Column]) -> Iterator[str]:
    for kind, heading in _HEADINGS.items():
        if names := [_describe_column(column) for column in columns if column.kind == kind]:
            count = _format_count(len(names), "column", "columns")
            yield f"{heading}: {count} ({_format_list(names)})"
    has_time = any(column.is_time for column in columns)
    derived = []
    for column in columns:
        name = truncate_text(column.name)
        if column.cycles:
            derived.append(f"{', '.join(column.cycles)} of {name}")
        if column.kind == "date" and has_time and not column.is_time:
            derived.append(f"age of {name}")
        if column.kind == "numeric" and (column.categories or column.hashed):
            derived.append(f"{name} as categories")
        if column.words and column.kind != "text":
            derived.append(f"words of {name}")
    if derived:
        yield f"Optional features: {_format_list(derived, '; ')}"
    if trends := [truncate_text(column.name) for column in columns if column.trend]:
        yield f"Dates as numbers: {_format_list(trends)}"
    for reason in dict.fromkeys(column.reason for column in columns if column.reason):
        names = [truncate_text(column.name) for column in columns if column.reason == reason]
        yield f"Excluded as {truncate_text(reason)}: {_format_list(names)}"


def _iter_merge_lines(stream: Stream, columns: Sequence[Column]) -> Iterator[str]:
    if isinstance(stream.X, np.ndarray):
        return

    from tuner.datasets.schema.series import factorize_cells, has_number_type

    for column in columns:
        cells = stream.X.get(column.name)
        if cells is None or column.kind not in ("categorical", "many values", "open"):
            continue
        spellings: dict[str, dict[str, None]] = {}
        for text in map(format_cell, () if has_number_type(cells) else factorize_cells(cells)[1]):
            spelling = "plain" if column.kind == "open" else column.spelling
            spellings.setdefault(normalize_category(text, spelling), {})[
                truncate_text(text) or "empty"
            ] = None
        if merged := [
            _format_list([*group], " = ") for group in spellings.values() if len(group) > 1
        ]:
            yield (
                f"Merged spellings in {truncate_text(column.name)}: {_format_list(merged, '; ')} "
                f"(--categorical {truncate_text(column.name)} keeps them apart)"
            )


def _describe_column(column: Column) -> str:
    if column.kind == "categorical":
        count = _format_count(len(column.categories), "value", "values")
        return f"{truncate_text(column.name)} with {count}"
    has_unit = column.unit not in ("", BOOLEAN)
    return truncate_text(column.name) + (f" in {truncate_text(column.unit)}" if has_unit else "")


def _format_count(number: int, singular: str, plural: str) -> str:
    return f"{number:,} {singular if number == 1 else plural}"


def _format_list(items: list[str], separator: str = ", ") -> str:
    rest = len(items) - _MAX_LISTED
    return separator.join(items[:_MAX_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")
