"""NumPy archives with the arrays `X` and `y`, and optionally the names `columns`.

NumPy pads each text to the longest, so a large table stores codes instead of its texts. The
array `texts` is then UTF-8 JSON: under "X", the texts of each such column by its index, and
under "y" those of the labels.
"""

import json
import math
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tuner.core import limits
from tuner.core.errors import InputError
from tuner.io.compressed import DECOMPRESSION_ERRORS
from tuner.io.parsing.cells import MAX_EXACT_INTEGER, truncate_text

_MAX_PADDED_BYTES = 2**24
_BYTES_PER_CHARACTER = 4
_MAX_NUMBER_LENGTH = 24  # In characters.
_MAX_ARRAY_BYTES = 8 * limits.MAX_CELLS


def read_npz(path: Path) -> tuple[Any, Any]:
    """Return the rows and the labels in an .npz file."""
    try:
        with ZipFile(path) as archive:
            members = [member.removesuffix(".npy") for member in archive.namelist()]
            if not {"X", "y"} <= set(members):
                raise InputError(
                    f"The archive holds {[*map(truncate_text, members)]}, but needs the arrays X "
                    "and y. Write it with numpy.savez(path, X=X, y=y)."
                )
            X: Any = _read_array(archive, "X")
            y = _read_array(archive, "y")
            if "columns" in members:
                import pandas as pd

                X = pd.DataFrame(X, columns=_read_array(archive, "columns"), copy=False)
            if "texts" in members:
                texts = json.loads(_read_array(archive, "texts").tobytes())
                for index, distinct in texts["X"].items():
                    X.isetitem(int(index), _decode_texts(X.iloc[:, int(index)], distinct))
                y = _decode_texts(y, texts["y"]) if "y" in texts else y
    except InputError:
        raise
    except (*DECOMPRESSION_ERRORS, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"This is not a valid .npz file ({truncate_text(error, 200)}). Write it with "
            "numpy.savez."
        ) from error
    return X, y


def _read_array(archive: ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"{name}.npy") as file:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(
                f"{name} holds Python objects, and loading those could run code. "
                f"Save it as numbers or as text: {name}.astype(str)."
            )
        if name != "texts":
            limits.validate_size(math.prod(shape[:1]), math.prod(shape[1:]))
        if (size := math.prod(shape) * dtype.itemsize) > _MAX_ARRAY_BYTES:
            raise InputError(
                f"{name} unpacks to {size:,} bytes, and the limit is {_MAX_ARRAY_BYTES:,}. "
                "Save a table with text as CSV or Parquet."
            )
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _decode_texts(codes: Any, distinct: list[str]) -> Any:
    import pandas as pd

    return pd.array(distinct, dtype="str").take(np.asarray(codes, np.intp))


def write_npz(X: Any, y: NDArray[Any], classes: NDArray[Any], path: Path) -> None:
    """Write `X` and the labels `classes[y]` without Python objects, which need a pickle."""
    arrays: dict[str, Any] = {"X": X}
    texts: dict[str, Any] = {"X": {}}
    if not isinstance(X, np.ndarray):
        arrays["X"], texts["X"] = _encode_table(X)
        arrays["columns"] = np.array(X.columns, dtype=str)
    if classes.dtype.kind == "U" and classes.itemsize * len(y) > _MAX_PADDED_BYTES:
        arrays["y"], texts["y"] = y, classes.tolist()
    else:
        arrays["y"] = classes[y]
    if any(texts.values()):
        arrays["texts"] = np.frombuffer(json.dumps(texts, ensure_ascii=False).encode(), np.uint8)
    np.savez(path, **arrays)


def _encode_table(table: Any) -> tuple[NDArray[Any], dict[int, list[str]]]:
    """Return the table as one array, and the texts for which its numbers stand."""
    numbers, texts = np.empty(table.shape), {}
    for index, (_, cells) in enumerate(table.items()):
        if _is_exact_in_float64(cells):
            numbers[:, index] = cells.to_numpy(np.float64, na_value=np.nan)
        else:
            numbers[:, index], distinct = cells.astype("str").fillna("").factorize()
            texts[index] = distinct.tolist()
    lengths = (len(text) for column in texts.values() for text in column)
    max_length = max([_MAX_NUMBER_LENGTH, *lengths])
    if texts and table.size * max_length * _BYTES_PER_CHARACTER <= _MAX_PADDED_BYTES:
        return table.astype("str").fillna("").to_numpy().astype(str), {}
    return numbers, texts


def _is_exact_in_float64(cells: Any) -> bool:
    if cells.dtype.kind in "iu":
        return not (cells.abs() >= MAX_EXACT_INTEGER).any()
    return bool(cells.dtype.kind == "f")
