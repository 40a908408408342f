"""Labeled rows in the order in which they arrive."""

from dataclasses import dataclass, field, replace
from string.templatelib import Template
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from tuner.core.batch import Batch
from tuner.core.delay import Delay
from tuner.core.errors import InputError, Option
from tuner.core.task import CLASSIFICATION, REGRESSION
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.labels import factorize_values
from tuner.io.selection import Selection

if TYPE_CHECKING:
    import pandas as pd

# Raw rows: a numeric array, or a table whose columns may hold text and missing cells.
type Features = "NDArray[Any] | pd.DataFrame"
Times = NDArray[np.datetime64]


@dataclass(frozen=True, eq=False)
class UnlabeledRows(Batch):
    """Rows to predict but not to score, in time order. Only those held back have a label."""

    # For each of them, how many labeled rows come before it.
    labeled_before: NDArray[np.int64] = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class Stream(Batch):
    """The labeled rows, raw and in time order.

    `y` numbers the classes in order of first appearance, so that no result depends on how a
    label is spelled or on a class that has yet to occur. Under regression `y` holds the float64
    labels themselves, and `classes` is empty.
    `times` are in nanoseconds, never missing and never decreasing.
    """

    X: Features
    y: NDArray[Any] = field()
    name: str
    classes: NDArray[Any]
    # Rows at which a new concept begins (for gradual drift, its first row). Empty if unknown.
    changes: tuple[int, ...] = ()
    # Built-in images and generated rows are scored in full; a user's data is split into parts.
    kind: Literal["images", "generated", "user"] = "user"
    # Includes the inferred target and time columns, so it reproduces this stream.
    selection: Selection = field(default_factory=Selection)
    replicate: int = 0
    # The last `test_rows` rows are a stationary set's published test split.
    test_rows: int = 0
    # For the summary: sentences on how the data was understood.
    notes: tuple[str, ...] = ()
    # The minimum label delay that `label_times` call for.
    hold_back: Delay = 0
    unlabeled: UnlabeledRows | None = None
    # The source's row index of each labeled row, then of each unlabeled one. None if unchanged.
    file_rows: NDArray[np.intp] | None = None
    # The message that `validate_time_order` raises. Empty if the rows are in time order.
    order_error: Template | str = ""
    # The schema, inferred from the search rows. A plain array has none.
    columns: tuple[Column, ...] = ()

    def __post_init__(self) -> None:
        if not (self.columns or isinstance(self.X, np.ndarray)):
            from tuner.datasets.schema.inference import infer_schema

            columns = infer_schema(self.X.iloc[: self.search_end], self.selection)
            object.__setattr__(self, "columns", columns)

    @property
    def task(self) -> str:
        return REGRESSION if self.is_regression else CLASSIFICATION

    @property
    def is_regression(self) -> bool:
        return not len(self.classes)

    @property
    def labels(self) -> NDArray[Any]:
        """Each row's label, as the source has it."""
        return self.y if self.is_regression else self.classes[self.y]

    @property
    def held_back(self) -> Batch | None:
        """The labeled rows after the maturity frontier, if there are any."""
        if (extra := self.unlabeled) is None or not (has_label := extra.is_labeled).any():
            return None
        return Batch(extra.X, extra.y, **extra.get_metadata()).take(has_label)

    @property
    def warm_up_end(self) -> int:
        """Scaling and imputation values come from the rows before this one."""
        return max(1, len(self) // 10)

    @property
    def search_end(self) -> int:
        """On a user's data, nothing from this row on may influence a search."""
        return compute_search_end(len(self))

    def validate_time_order(self) -> None:
        """Refuse rows whose dates or labels show that they may not be in time order."""
        if self.order_error:
            raise InputError(self.order_error)

    def to_file_order(
        self, labeled: NDArray[Any], unlabeled: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """Return per-row results in the source's order, with the unlabeled rows' if given."""
        results = labeled if unlabeled is None else np.concatenate([labeled, unlabeled])
        if self.file_rows is None:
            return results
        return results[np.argsort(self.file_rows[: len(results)], kind="stable")]

    def select(self, rows: NDArray[np.intp] | slice, changes: tuple[int, ...] = ()) -> Stream:
        """Return the stream of these rows, with its classes and its schema inferred again."""
        return replace(self._take_part(rows, changes), columns=())

    def _take_part(self, rows: NDArray[np.intp] | slice, changes: tuple[int, ...]) -> Stream:
        y, classes = self.y[rows], self.classes
        if not self.is_regression:
            y, kept = factorize_values(y)
            classes = classes[kept]
        return replace(
            self.take(rows),
            y=y,
            classes=classes,
            changes=changes,
            test_rows=0,
            unlabeled=None,
            file_rows=None if self.file_rows is None else self.file_rows[: len(self)][rows],
        )

    def head(self, n_rows: int) -> Stream:
        """Return the first `n_rows` rows, or all of them if there are fewer."""
        if n_rows >= len(self):
            return self
        head = self._take_part(slice(n_rows), tuple(row for row in self.changes if row < n_rows))
        return replace(head, test_rows=max(0, self.test_rows - (len(self) - n_rows)))


def compute_search_end(n_rows: int) -> int:
    return max(1, 2 * n_rows // 3)


def make_random_generator(replicate: int) -> np.random.Generator:
    """Return the random generator for one replicate of a stream."""
    if not isinstance(replicate, int | np.integer) or replicate < 0:
        raise InputError(t"{Option('replicate', replicate)} is not valid: use an integer >= 0.")
    return np.random.default_rng(replicate)
