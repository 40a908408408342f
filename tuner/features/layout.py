"""The positions of the optional feature blocks in an encoded row, and feature hashing."""

import zlib
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Matrix

Switch = Literal["calendar", "codes", "many_values", "text", "entities"]
SWITCHES: tuple[Switch, ...] = get_args(Switch)

# A hashed feature is a bucket number from 1 to this, which float32 holds exactly. 0 is missing.
N_BUCKETS = 2**20
# Odd, and near N_BUCKETS over the golden ratio, so that different columns' buckets lie far apart.
_COLUMN_STRIDE = 648_055
# An entity's key takes two columns of this many bits each. A timestamp takes its day and second.
KEY_BITS, KEY_WIDTH, TIME_WIDTH = 24, 2, 2
# Stands for a missing number or timestamp in the input of `EntityHistory`, since rows are finite.
MISSING = -(2.0**127)

# "key" is a category, "values" a category whose frequency is informative, and "words" the tokens of
# one cell.
HashedKind = Literal["key", "values", "words"]
# Only `EntityHistory` reads these: the timestamp, and the kinds of `Entity`.
EntityKind = Literal["time", "entity", "series", "roles"]


class FeatureBlock(NamedTuple):
    """A range of columns that a model receives only if the parameter `switch` is "on"."""

    switch: Switch
    kind: Literal["numbers", "one-hot", HashedKind, EntityKind]
    start: int
    stop: int
    is_on_by_default: bool = True

    @property
    def is_hashed(self) -> bool:
        return self.kind in get_args(HashedKind)

    @property
    def is_entity_input(self) -> bool:
        return self.kind in get_args(EntityKind)


def validate_width(n_features: int, *matrices: Matrix) -> None:
    """Raise ValueError unless every nonempty matrix has `n_features` columns."""
    for X in matrices:
        if X.shape[1] != n_features and len(X):
            raise ValueError(f"X has {X.shape[1]} features, but the model expects {n_features}.")


def get_default_switches(blocks: Iterable[FeatureBlock]) -> set[str]:
    return {block.switch for block in blocks if block.is_on_by_default}


def compute_bucket[Hash: (int, NDArray[np.int64])](hashed: Hash, position: int) -> Hash:
    """Return the bucket of a hash in the input column at `position`, whatever its name."""
    return 1 + (hashed + position * _COLUMN_STRIDE) % N_BUCKETS


def hash_text(text: str) -> int:
    """Return a hash that is equal in every process, unlike the built-in `hash`."""
    return zlib.crc32(text.encode(errors="backslashreplace"))
