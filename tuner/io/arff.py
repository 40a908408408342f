"""ARFF files as Weka and MOA write them, dense and sparse."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from tuner.io.arff_header import (
    QUOTES,
    Attribute,
    make_line_error,
    read_header,
    split_tokens,
    unquote_token,
)
from tuner.io.compressed import open_text
from tuner.io.parsing.cells import parse_number, quote_text
from tuner.io.parsing.java_dates import parse_dates
from tuner.io.raw_table import RawTable, compute_block_row_count, deduplicate_names
from tuner.io.selection import Selection
from tuner.io.suffixes import strip_compression_suffix

_COMMENT = re.compile(r"%.*")
_WEIGHT_TOKEN_COUNT = 3  # {, the weight and }.
_MAX_INDEX_DIGITS = 9


@contextmanager
def open_table(path: Path, selection: Selection) -> Iterator[RawTable]:
    """Open an ARFF file. Each column gets its declared type."""
    with open_text(path, selection.encoding) as file:
        attributes, n_header_lines = read_header(file)
    names = deduplicate_names(attribute.name for attribute in attributes)
    index_by_name = {name: index for index, name in enumerate(names)}
    notes: list[str] = []

    def iter_blocks(requested: list[str]) -> Iterator[pa.RecordBatch]:
        with open_text(path, selection.encoding) as file:
            data_lines, first_line = islice(file, n_header_lines, None), n_header_lines + 1
            while lines := list(islice(data_lines, compute_block_row_count(len(names)))):
                rows = _TokenizedRows(lines, first_line, attributes)
                if rows.has_weights:
                    notes.append("The rows' weights are ignored")
                columns = [rows.parse_column(index_by_name[name]) for name in requested]
                yield pa.record_batch(dict(zip(requested, columns, strict=True)))
                first_line += len(lines)

    count_rows = partial(_count_rows, path, selection, n_header_lines)
    name = strip_compression_suffix(path).stem
    yield RawTable(name, names, iter_blocks, count_rows, written_labels=True, notes=notes)


def _count_rows(path: Path, selection: Selection, n_header_lines: int, max_rows: int) -> int:
    with open_text(path, selection.encoding) as file:
        starts = (line.lstrip()[:1] for line in islice(file, n_header_lines, None))
        return sum(1 for _ in islice((start for start in starts if start not in "%"), max_rows + 1))


def _split_lines(lines: list[str]) -> pa.ListArray:
    """Tokenize each line. Without quotes, Arrow splits all lines in one call."""
    text = "\n".join([line.rstrip("\r\n") for line in lines])
    if any(quote in text for quote in QUOTES):
        return pa.array(map(split_tokens, lines), pa.list_(pa.string()))
    text = _COMMENT.sub("", text).replace(",", " ").replace("{", " { ").replace("}", " } ")
    stripped = pc.ascii_trim_whitespace(pa.array(text.split("\n")))
    return pc.ascii_split_whitespace(pc.if_else(pc.equal(stripped, ""), None, stripped))


class _TokenizedRows:
    """A block of data lines, as tokens and the index of each cell's token."""

    def __init__(self, lines: list[str], first_line: int, attributes: list[Attribute]) -> None:
        self._lines, self._first_line, self._attributes = lines, first_line, attributes
        token_lists = _split_lines(lines)
        tokens, offsets = token_lists.values, token_lists.offsets.to_numpy()
        self._line_of_row = np.flatnonzero(np.diff(offsets))
        starts, ends = offsets[self._line_of_row], offsets[self._line_of_row + 1]
        is_opening = pc.equal(tokens, "{").to_numpy(zero_copy_only=False)
        is_closing = pc.equal(tokens, "}").to_numpy(zero_copy_only=False)

        is_weighted = (ends - starts > _WEIGHT_TOKEN_COUNT) & is_closing[ends - 1]
        is_weighted &= is_opening[np.maximum(starts, ends - _WEIGHT_TOKEN_COUNT)]
        self.has_weights = bool(is_weighted.any())
        ends = np.where(is_weighted, ends - _WEIGHT_TOKEN_COUNT, ends)

        is_sparse, lengths = is_opening[starts], ends - starts
        self._check_rows(
            is_sparse | (lengths == len(attributes)),
            f"Give it one value for each of the {len(attributes)} attributes: "
            "? for a missing one, and quotation marks around one with spaces.",
        )
        self._check_rows(
            ~is_sparse | (is_closing[ends - 1] & (lengths % 2 == 0)),
            "Write a sparse row as {index value, index value}.",
        )
        self._token_indices = starts + np.arange(len(attributes), dtype=np.int32)[:, np.newaxis]
        self._tokens = tokens
        if is_sparse.any():
            self._index_sparse(np.flatnonzero(is_sparse), starts[is_sparse], lengths[is_sparse])

    def _index_sparse(self, rows: NDArray, starts: NDArray, lengths: NDArray) -> None:
        n_columns, n_pairs = len(self._attributes), lengths // 2 - 1
        self._token_indices[:, rows] = len(self._tokens) + np.arange(n_columns)[:, np.newaxis]
        row_of_pair = np.repeat(rows, n_pairs)
        pairs_before = np.cumsum(n_pairs) - n_pairs
        index_positions = np.repeat(starts + 1 - 2 * pairs_before, n_pairs)
        index_positions += 2 * np.arange(len(index_positions))
        indices = self._tokens.take(index_positions)
        is_index = pc.match_substring_regex(indices, rf"^\d{{1,{_MAX_INDEX_DIGITS}}}$")
        columns = pc.if_else(is_index, indices, str(n_columns)).cast(pa.int32()).to_numpy()
        self._check_rows(
            columns < n_columns, f"Use indices from 0 to {n_columns - 1}.", row_of_pair
        )
        self._token_indices[columns, row_of_pair] = index_positions + 1
        is_only_value = self._token_indices[columns, row_of_pair] == index_positions + 1
        self._check_rows(is_only_value, "Give each index once.", row_of_pair)
        defaults = pa.array(map(_get_default_token, self._attributes))
        self._tokens = pa.concat_arrays([self._tokens, defaults])

    def parse_column(self, index: int) -> pa.Array:
        """Return an attribute's cells in its declared type."""
        attribute, tokens = self._attributes[index], self._tokens.take(self._token_indices[index])
        if attribute.kind == "numeric":
            with suppress(pa.ArrowInvalid):  # Quoted numbers and errors take the slower path.
                numbers = pc.if_else(pc.equal(tokens, "?"), None, tokens).cast(pa.float64())
                return pc.if_else(pc.is_nan(numbers), None, numbers)
        encoded = tokens.dictionary_encode()
        distinct = encoded.dictionary.to_pylist()
        self._check_cells(encoded, [token not in QUOTES for token in distinct], "Close the quote.")
        texts = [None if token == "?" else unquote_token(token) for token in distinct]
        values, fix = _parse_values(texts, attribute)
        is_valid = np.array([text is None for text in texts], bool) | np.array(values.is_valid())
        if not is_valid.all():
            name, text = quote_text(attribute.name), quote_text(texts[is_valid.argmin()])
            self._check_cells(encoded, is_valid, f"Column {name} holds {text}, {fix}")
        return values.take(encoded.indices)

    def _check_cells(self, cells: pa.DictionaryArray, is_valid: ArrayLike, fix: str) -> None:
        self._check_rows(np.asarray(is_valid, bool)[cells.indices.to_numpy()], fix)

    def _check_rows(
        self, is_valid: NDArray[np.bool_], fix: str, rows: NDArray | None = None
    ) -> None:
        if not is_valid.all():
            first = is_valid.argmin()
            line = self._line_of_row[first if rows is None else rows[first]]
            raise make_line_error(self._first_line + line, self._lines[line], fix)


def _get_default_token(attribute: Attribute) -> str:
    """Return the token that a sparse row omits: zero, or the first nominal value."""
    if attribute.kind == "numeric":
        return "0"
    if not attribute.values:
        return "?"
    return "'" + attribute.values[0].replace("\\", "\\\\").replace("'", "\\'") + "'"


def _parse_values(texts: list[str | None], attribute: Attribute) -> tuple[pa.Array, str]:
    """Return `texts` in the attribute's type, null where invalid, and the error's advice."""
    if attribute.kind == "numeric":
        numbers = [None if text is None else parse_number(text) for text in texts]
        return pa.array(numbers, pa.float64()), "but is numeric. Write a number, or ?."
    if attribute.kind == "nominal":
        codes = pa.array(map(attribute.get_code, texts), pa.int32())
        categories = pa.DictionaryArray.from_arrays(codes, attribute.categories)
        return categories, "which is not among its nominal values. Declare it in the header."
    cells = pa.array(texts, pa.string())
    if attribute.kind == "date":
        cells = parse_dates(cells, attribute.pattern)
    return cells, f"which is no date like {attribute.pattern or '2024-01-31T23:59:00'}. Correct it."
