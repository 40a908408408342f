"""Ways to divide stationary data into training and test rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes
from tuner.core.errors import InputError

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class ValidationScheme:
    """A validation scheme. Holdouts test on a third; `holdout` and `fold` are stratified.

    >>> scheme = ValidationScheme.parse("10x10-fold")
    >>> str(scheme), scheme.count_splits(500), scheme.compute_train_fraction(500)
    ('10x10-fold', 100, 0.9)
    """

    kind: Literal["holdout", "plain-holdout", "fold", "loo"] = "holdout"
    repeats: int = 1
    folds: int = 1

    @classmethod
    def parse(cls, text: str) -> ValidationScheme:
        name = text.strip().lower().replace("×", "x")
        if name in ("loo", "leave-one-out"):
            return cls("loo")
        if match := re.fullmatch(r"(?:([1-9]\d{0,5})x-)?(plain-)?holdout", name):
            return cls("plain-holdout" if match[2] else "holdout", int(match[1] or 1))
        if match := re.fullmatch(r"(?:([1-9]\d{0,5})x)?([2-9]|[1-9]\d{1,8})-fold", name):
            return cls("fold", int(match[1] or 1), int(match[2]))
        raise InputError(
            f"Unknown validation {text!r}. Write holdout, plain-holdout, 5x-holdout, 10-fold, "
            "10x10-fold or loo, with at least 1 repeat and 2 folds."
        )

    def __str__(self) -> str:
        repeats = f"{self.repeats}x" if self.repeats > 1 else ""
        if self.kind == "fold":
            return f"{repeats}{self.folds}-fold"
        return f"{repeats}-{self.kind}" if repeats else self.kind

    def count_splits(self, n_rows: int) -> int:
        """Return the number of splits."""
        return n_rows if self.kind == "loo" else self.repeats * self.folds

    def compute_train_fraction(self, n_rows: int) -> float:
        """Return the fraction of the rows that a split trains on, on average."""
        if self.kind == "fold":
            return 1 - 1 / self.folds
        return (n_rows - 1 if self.kind == "loo" else _count_holdout_train_rows(n_rows)) / n_rows

    def make_splits(self, y: NDArray[Any], seed: int) -> Iterator[tuple[Rows, Rows]]:
        """Return sorted training and test rows. Too few rows are refused here, not on iteration."""
        if y.dtype.kind == "f":  # Numbers are not stratified.
            y = np.zeros(len(y), np.int32)
        self._validate_labels(y)
        pairs = self._build_splitter(len(y), seed % 2**32).split(np.empty((len(y), 0)), y)
        return ((np.sort(train), np.sort(test)) for train, test in pairs)

    def _validate_labels(self, y: Codes) -> None:
        if len(y) < 2:
            raise InputError(f"Validation needs at least 2 rows, not {len(y)}. Use more data.")
        counts = np.unique_counts(y).counts
        if self.kind == "fold":
            needed = self.folds
        elif self.kind == "holdout":
            # Each side must have room for a row of every class.
            needed = 2 if len(y) - _count_holdout_train_rows(len(y)) >= len(counts) else 3
        else:
            return
        if counts.min() < needed:
            fewer_folds = f"{counts.min()}-fold, " if counts.min() > 1 and self.folds > 1 else ""
            raise InputError(
                f"{self} validation needs {needed} rows of every class, but the rarest has "
                f"{counts.min()}. Use {fewer_folds}plain-holdout or loo, or add rows of that class."
            )

    def _build_splitter(self, n_rows: int, seed: int) -> Any:
        from sklearn import model_selection as sk  # Slow to import, and streams never need it.

        if self.kind == "loo":
            return sk.LeaveOneOut()
        if self.kind == "fold":
            return sk.RepeatedStratifiedKFold(
                n_splits=self.folds, n_repeats=self.repeats, random_state=seed
            )
        shuffle = sk.StratifiedShuffleSplit if self.kind == "holdout" else sk.ShuffleSplit
        test_rows = n_rows - _count_holdout_train_rows(n_rows)
        return shuffle(self.repeats, test_size=test_rows, random_state=seed)


def _count_holdout_train_rows(n_rows: int) -> int:
    return 2 * n_rows // 3
