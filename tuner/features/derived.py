"""Selection and target encoding of the optional feature blocks, for one learner."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats, Matrix, as_read_only
from tuner.core.batch import Batch
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import Dims, Range, require, stateful
from tuner.features.layout import FeatureBlock
from tuner.features.target_encoding import TargetEncoder

_N_FOLDS = 5


@stateful("derived")
class DerivedFeatures(Stage[Matrix]):
    """Drops the disabled blocks, and moves hashed features to the end or target-encodes them."""

    # The output's width, the (start, stop) of its optional one-hot blocks, and its hashed columns.
    n_columns: int
    categories: Annotated[tuple[tuple[int, int], ...], Range(0, "n_columns + 1")]
    n_keys: Annotated[int, Range(0, "n_columns + 1")]
    _columns: Annotated[NDArray[np.int64], Dims(None), Range(0, "n_features")]  # Those copied.
    _n_padding: Annotated[int, Range(0, 2)]  # Leading columns of zeros.
    _target_encoder: TargetEncoder | None

    def __init__(
        self,
        blocks: Sequence[FeatureBlock],
        switches: Collection[str],
        accepts_hashed: bool,
        n_classes: int = 2,
        half_life: float = np.inf,
        transform: str | None = None,
    ) -> None:
        """`transform` is that of a numeric target, and None for classes."""
        enabled = [
            block for block in blocks if block.switch in switches and not block.is_entity_input
        ]
        hashed = [block for block in enabled if block.is_hashed]
        columns = list(range(blocks[0].start))
        self.categories = ()
        for block in [block for block in enabled if not block.is_hashed] + hashed * accepts_hashed:
            if block.kind == "one-hot":
                self.categories += ((len(columns), len(columns) + block.stop - block.start),)
            columns += range(block.start, block.stop)
        self._columns = np.array(columns, np.int64)
        self._target_encoder = encoder = (
            TargetEncoder(hashed, n_classes, half_life, transform)
            if hashed and not accepts_hashed
            else None
        )
        self.n_keys = sum(block.stop - block.start for block in hashed) * accepts_hashed
        # A learner needs at least one numeric column.
        self._n_padding = int(len(columns) == self.n_keys and not encoder)
        self.n_columns = self._count_columns()

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        expected = self._count_columns()
        require(self.n_columns == expected, "n_columns", f"must be {expected}")

    def get_output_width(self, n_features: int) -> int:
        return self.n_columns

    def find_output_column(self, input_column: int) -> int:
        """Return the position in the output of a column that is copied."""
        return self._n_padding + self._columns.tolist().index(input_column)

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Matrix:
        X, encoder = events.X_query, self._target_encoder
        if len(X) and self.n_columns == len(self._columns):
            return X.take(self._columns, axis=1)
        out = np.zeros((len(X), self.n_columns), np.float32)
        stop = self._n_padding + len(self._columns)
        if len(X):
            out[:, self._n_padding : stop] = X.take(self._columns, axis=1)
        if encoder and (len(X) or len(events.y)):
            encoder.predict_and_update(events, out, stop)
        return out

    def transform(self, X: Matrix) -> Matrix:
        """Transform `X` using all the labels learned so far."""
        return self._update_and_transform(Batch(X[:0], np.empty(0, np.int32)), X)

    def cross_fit(self, X: Matrix, y: NDArray[Any], weights: Floats | None, seed: int) -> Matrix:
        """Learn unordered rows, and return each one encoded from the other folds' labels."""
        if not self._target_encoder:
            return self.transform(X)
        out, batch = np.empty((len(X), self.n_columns), np.float32), Batch(X, y, weights=weights)
        folds = np.random.default_rng(seed).permutation(len(X)) % _N_FOLDS
        for mask in (folds == fold for fold in range(_N_FOLDS)):
            out[mask] = deepcopy(self)._update_and_transform(batch.take(~mask), X[mask])
        self._update_and_transform(batch, X[:0])
        return out

    def _count_columns(self) -> int:
        n_encoded = self._target_encoder.n_columns if self._target_encoder else 0
        return self._n_padding + len(self._columns) + n_encoded

    def _update_and_transform(self, train: Batch, X_query: Matrix) -> Matrix:
        arrays: Any = train.X, train.y, X_query, np.full(len(X_query), len(train))
        X_train, y, X_query, label_counts = map(as_read_only, arrays)
        weights = None if train.weights is None else as_read_only(train.weights)
        events = EventBatch(X_train, y, X_query, label_counts, weights=weights)
        return self.predict_and_update(events, 0)


def compile_target_encoder(is_numeric: bool = False) -> None:
    """Load or compile the target encoder's kernels, so that timings exclude compilation."""
    blocks = [FeatureBlock("text", "words", 0, 1)]
    stage = DerivedFeatures(blocks, ["text"], False, transform="none" if is_numeric else None)
    stage.transform(np.ones((1, 1), np.float32))
