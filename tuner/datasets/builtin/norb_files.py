"""Finding, downloading and reading the files of smallNORB's training set."""

import gzip
import os
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.errors import Failure, InputError

DIRECTORY_VARIABLE = "TUNER_NORB_DIR"
URL = "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/"
SHA256 = {
    "dat": "5ffd6272a07d32695ee1082a26a41a93a37aab8c28da047f8c34ed348d214873",
    "cat": "2784e542c1922060691090952b6cd6278879a216c90f81476f0f00256d42cdaa",
    "info": "de7eb932ebe7a4ee16217fead60660d0eb3d23632c2f4d1c51f88c501c17bf32",
}
_DTYPE_BY_MAGIC = {0x1E3D4C55: "u1", 0x1E3D4C54: "<i4"}


def get_file_name(part: str) -> str:
    """Return the published name of a part: `dat` (images), `cat` (classes) or `info` (poses)."""
    return f"smallnorb-5x46789x9x18x6x2x96x96-training-{part}.mat.gz"


def fetch_norb_file(part: str) -> Path:
    """Return a part's file, from the user's directory or else downloaded once."""
    directory = os.environ.get(DIRECTORY_VARIABLE)
    if not directory:
        return _download_file(part)
    compressed = Path(directory, get_file_name(part)).expanduser()
    for path in (compressed.with_suffix(""), compressed):
        if path.is_file():
            return path
    raise InputError(
        f"{DIRECTORY_VARIABLE} is {directory}, which does not hold {compressed.name}, "
        f"gzipped or unpacked. Put the file there, or unset {DIRECTORY_VARIABLE} to download it."
    )


def read_matrix(path: Path) -> NDArray[Any]:
    """Return the array in one of NORB's binary matrix files."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic, n_dimensions = struct.unpack("<2i", file.read(8))
            dtype = _DTYPE_BY_MAGIC[magic]
            # The header lists three sizes even for fewer dimensions.
            shape = np.frombuffer(file.read(4 * max(3, n_dimensions)), "<i4")[:n_dimensions]
            return np.frombuffer(file.read(), dtype).reshape(shape)
    except (OSError, EOFError, KeyError, ValueError, struct.error, zlib.error) as error:
        raise InputError(
            f"{path} is not a valid smallNORB matrix file. Fetch it again from {URL}."
        ) from error


def _download_file(part: str) -> Path:
    import pooch

    try:
        return Path(
            pooch.retrieve(
                URL + get_file_name(part),
                known_hash=f"sha256:{SHA256[part]}",
                fname=get_file_name(part),
                path=pooch.os_cache("tuner") / "smallnorb",
                progressbar=True,
            )
        )
    except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError.
        raise Failure(
            f"Could not download smallNORB from {URL}: {error}\n"
            f"Get {', '.join(map(get_file_name, SHA256))} another way, put them in one directory "
            f"(gzipped or unpacked), and set {DIRECTORY_VARIABLE} to that directory."
        ) from error
