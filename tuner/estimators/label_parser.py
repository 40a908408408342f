"""Converting a source's label cells into a model's class codes or numbers."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from tuner.core.arrays import Codes, Floats
from tuner.core.delay import NO_LABEL
from tuner.core.errors import InputError, Option
from tuner.core.limits import MAX_CLASSES
from tuner.core.task import CLASSIFICATION, REGRESSION
from tuner.datasets.schema.labels import match_labels, parse_label
from tuner.datasets.schema.series import factorize_cells
from tuner.datasets.schema.targets import parse_numbers
from tuner.io.parsing.cells import MISSING_TOKENS, format_cell, quote_text
from tuner.io.selection import Selection
from tuner.pipeline.labels import LabelEncoder

# Such as 1, 1.0 and " 1".
_MAX_SPELLINGS_PER_CLASS = 4


def build_label_parser(
    model: Any, selection: Selection, new_classes: Sequence[Any] = ()
) -> ClassParser | NumberParser:
    parser: Any = {CLASSIFICATION: ClassParser, REGRESSION: NumberParser}[model.task.name]
    return parser(model, selection, new_classes)


def parse_number_chunks(chunks: Sequence[Any], name: str | None, decimal: str | None) -> Floats:
    """Parse a column as a whole source's reader does, with NaN for a missing cell."""
    if not chunks:
        return np.empty(0)
    cells = pd.concat(map(pd.Series, chunks), ignore_index=True)
    numbers = parse_numbers(cells, Selection(name, decimal=decimal, task=REGRESSION), True)
    assert numbers is not None
    return numbers


def _validate_cells(cells: pd.Series | None) -> pd.Series:
    if cells is None:
        raise InputError("The label's column holds lists or raw bytes. Give one label a row.")
    return cells


class NumberParser:
    """Collects labels chunk by chunk, since their decimal mark depends on all of them."""

    def __init__(self, model: Any, selection: Selection, new_classes: Sequence[Any]) -> None:
        if new_classes:
            raise InputError(
                t"{Option('new_class', new_classes[0])} needs a classifier, but the model "
                t"predicts numbers. Leave it out."
            )
        self._task, self._selection, self._chunks = model.task, selection, list[pd.Series]()

    def add(self, cells: pd.Series | None) -> None:
        self._chunks.append(_validate_cells(cells))

    def parse(self, order: Any = slice(None)) -> tuple[Floats, list[Any]]:
        """Return the labels of the rows in `order`, with NaN for a missing one, and no classes."""
        y = parse_number_chunks(self._chunks, self._selection.target, self._selection.decimal)
        self._task.encode(np.where(np.isnan(y), 0, y))
        return y[order], []

    def parse_values(self) -> list[Any]:
        """Return each row's label, or None."""
        return [None if label != label else label for label in self.parse()[0].tolist()]


class ClassParser:
    """Collects labels chunk by chunk, since their type depends on all of them."""

    def __init__(self, model: Any, selection: Selection, new_classes: Sequence[Any]) -> None:
        self._encoder = LabelEncoder()
        if hasattr(model, "model_"):
            self._encoder = deepcopy(model.task.labels)
            self._encoder.close([*(self._encoder.expected or ()), *map(format_cell, new_classes)])
        self._known = self._encoder.values
        # Each distinct cell with its index, and for each row the index of its cell.
        self._spellings: dict[Any, int] = {}
        self._indices: list[Codes] = [np.empty(0, np.int32)]

    def add(self, cells: pd.Series | None) -> None:
        indices, distinct = factorize_cells(_validate_cells(cells))
        missing = MISSING_TOKENS - {label for label in self._known if isinstance(label, str)}

        def get_index(cell: Any) -> int:
            if format_cell(cell) in missing:
                return NO_LABEL
            return self._spellings.setdefault(cell, len(self._spellings))

        self._indices.append(np.array([*map(get_index, distinct)], np.int32)[indices])
        if len(self._spellings) > max(MAX_CLASSES, len(self._known)) * _MAX_SPELLINGS_PER_CLASS:
            raise self._make_mismatch_error([*self._spellings])

    def parse(self, order: Any = slice(None)) -> tuple[Codes, list[Any]]:
        """Return the codes of the rows in `order`, and the model's labels followed by new ones."""
        indices = np.concatenate(self._indices)
        classes, encoder = self._match_classes([*self._spellings]), LabelEncoder(self._known)
        if new := {*classes}.difference(self._known, self._encoder.declared):
            labels = np.array([*classes, None], object)[indices]
            self._encoder.validate_new_labels(labels, new, "new_class")
        indices = indices[order]
        first_seen = pd.unique(indices[indices != NO_LABEL])
        codes = np.full(len(classes) + 1, NO_LABEL, np.int32)
        codes[first_seen] = encoder.encode([classes[index] for index in first_seen])
        new_labels = encoder.values[len(self._known) :]
        is_mixed = len({isinstance(label, str) for label in encoder.values}) > 1
        if is_mixed or (new_labels and len(encoder) > MAX_CLASSES):
            raise self._make_mismatch_error(new_labels)
        return codes[indices], encoder.values

    def parse_values(self) -> list[Any]:
        """Return each row's label, or None."""
        codes, labels = self.parse()
        return [None if code == NO_LABEL else labels[code] for code in codes.tolist()]

    def _match_classes(self, cells: list[Any]) -> list[Any]:
        """Type labels as the model's are, or else as the reader of a whole file would."""
        if self._known:
            known = [*self._known, *self._encoder.declared]
            return match_labels(cells, known, self._encoder.expected or ())
        typed = [parse_label(cell) if isinstance(cell, str) else cell for cell in cells]
        return [*map(format_cell, cells)] if any(isinstance(x, str) for x in typed) else typed

    def _make_mismatch_error(self, labels: list[Any]) -> InputError:
        return InputError(
            t"The rows have labels such as {', '.join(map(quote_text, labels[:5]))}, but the "
            t"model's are {', '.join(map(quote_text, self._known[:10])) or 'few classes'}. Write "
            t"them so, or name the label's column with {Option('target')}."
        )
