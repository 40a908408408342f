"""Text as the keys of its words, found and hashed as by scikit-learn's `HashingVectorizer`."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from tuner.core.arrays import Matrix, iter_slices
from tuner.datasets.schema.columns import Column
from tuner.features.encoder import Encoder
from tuner.features.layout import compute_bucket
from tuner.io.parsing.cells import MISSING_TOKENS, format_cell

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_ONCE = 2**16


class TextEncoder(Encoder):
    """The first words of a cell, in their order.

    No word holds a space, so the vectoriser need see each distinct piece between spaces only once.
    """

    switch = "text"

    def __init__(self, column: Column, position: int, start: int) -> None:
        self.names, self._position = (column.name,), position
        self._start, self._width = start, column.words

    def write(self, table: Mapping[str, pd.Series], out: Matrix) -> None:
        import pyarrow as pa
        import pyarrow.compute as pc

        from tuner.datasets.schema.series import parse_text_column

        texts = parse_text_column(table[self.names[0]])
        for part in iter_slices(len(texts), _ROWS_AT_ONCE):
            split = pc.ascii_split_whitespace(texts[part])
            pieces = pc.list_flatten(split).dictionary_encode()
            hashes = [_hash_tokens(piece) for piece in pieces.dictionary.tolist()]
            words = pa.array(hashes, pa.list_(pa.int64())).take(pieces.indices)
            rows = pc.list_parent_indices(split).take(pc.list_parent_indices(words)).to_numpy()
            positions = np.arange(len(rows)) - rows.searchsorted(rows)
            fits = positions < self._width
            keys = compute_bucket(pc.list_flatten(words).to_numpy(), self._position)
            out[part][rows[fits], self._start + positions[fits]] = keys[fits]

    def write_row(self, cells: Mapping[str, Any], out: Matrix, row: int) -> None:
        if (text := format_cell(cells[self.names[0]])) not in MISSING_TOKENS:
            hashes = islice(chain.from_iterable(map(_hash_tokens, text.split())), self._width)
            keys = [compute_bucket(hashed, self._position) for hashed in hashes]
            out[row, self._start : self._start + len(keys)] = keys


@lru_cache(maxsize=2**16)
def _hash_tokens(piece: str) -> tuple[int, ...]:
    analyse, murmur = _get_vectorizer()
    return tuple(abs(murmur(word)) for word in analyse(piece))


@cache
def _get_vectorizer() -> tuple[Callable[[str], list[str]], Callable[[str], int]]:
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.utils import murmurhash3_32

    return HashingVectorizer(strip_accents="unicode").build_analyzer(), murmurhash3_32
