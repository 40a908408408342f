"""A model's labels, and their codes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes
from tuner.core.errors import DataRow, InputError, Option
from tuner.core.state import stateful
from tuner.io.parsing.cells import quote_text


@stateful("labels")
class LabelEncoder:
    """Codes labels by first appearance, so that no result depends on how they are spelled."""

    # By code. Learners share this list, so it grows in place.
    values: list[Any]
    # Passed as `classes` to `partial_fit` or `learn`, whether or not they have occurred.
    declared: list[Any]
    # The only new labels that are accepted, as text. None accepts any.
    expected: tuple[str, ...] | None

    def __init__(self, known: Iterable[Any] = ()) -> None:
        self.values, self.declared, self.expected = list(known), [], None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def sorted(self) -> NDArray[Any]:
        """The known and the declared labels, as scikit-learn's `classes_`."""
        return np.array(sorted({*self.values, *self.declared}))

    def encode(self, labels: list[Any]) -> Codes:
        """Return the labels' codes, giving new labels the next ones."""
        codes = {label: code for code, label in enumerate(self.values)}
        encoded = [codes.setdefault(label, len(codes)) for label in labels]
        if len(codes) > len(self.values):
            self.values += list(codes)[len(self.values) :]
        return np.array(encoded, np.int32)

    def declare(self, labels: Sequence[Any]) -> None:
        if labels:
            self.declared = list(dict.fromkeys([*self.declared, *labels]))

    def close(self, expected: Sequence[str] = ()) -> None:
        """From now on, refuse labels that are not known, declared or `expected`."""
        self.expected = tuple(expected)

    def as_open(self) -> LabelEncoder:
        """Return a copy that accepts any label."""
        return LabelEncoder([*self.values, *self.declared])

    def validate_new_labels(self, labels: Any, new: set[Any], keyword: str) -> None:
        """Refuse unexpected ones among the `new` of some rows' `labels`. `keyword` accepts them."""
        if self.expected is None:
            return
        if unexpected := {label for label in new if str(label) not in self.expected}:
            row = next(row for row, label in enumerate(labels) if label in unexpected)
            classes = dict.fromkeys([*map(str, self.sorted), *self.expected])
            raise InputError(
                t"The label {quote_text(labels[row])} in data row {DataRow(row)} is not one of the "
                t"model's classes ({', '.join(map(quote_text, [*classes][:10]))}). "
                t"Correct it or leave the row out. If it is a new class, name it with "
                t"{Option(keyword)}."
            )

    def find_code(self, text: str | None) -> int | None:
        """Return the code of the label whose `str` is `text`, if it has occurred."""
        return next((code for code, label in enumerate(self.values) if str(label) == text), None)

    def decode(self, codes: Codes) -> NDArray[Any]:
        """NO_PREDICTION gives the first label."""
        return np.array(self.values).take(codes, mode="clip")

    def sort_columns(self, by_code: NDArray[Any]) -> NDArray[Any]:
        classes = self.sorted
        columns = np.zeros((len(by_code), len(classes)))
        columns[:, classes.searchsorted(self.values)] = by_code
        return columns
