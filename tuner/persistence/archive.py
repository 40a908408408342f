"""The file of a saved model: a zip of `model.json`, NumPy arrays and, rarely, a pickle."""

import json
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
import psutil

from tuner.core.errors import InputError, Option
from tuner.core.state import StateError
from tuner.estimators.format_version import FORMAT_VERSION, validate_format_version
from tuner.io.atomic import lock_file, write_atomically
from tuner.persistence.building import validate_model
from tuner.persistence.external_estimators import (
    EstimatorUnpickler,
    get_library_versions,
    pickle_estimators,
)
from tuner.persistence.migrations.pickled_models import RecordUnpickler
from tuner.persistence.state import StateReader, StateWriter

# The first bytes of every zip file, even a truncated one.
SIGNATURE = b"PK\x03\x04"
_DOCUMENT, _PICKLE, _ARRAY = "model.json", "estimators.pkl", "arrays/{}.npy"
_FASTEST_COMPRESSION = 1
# The bytes of Python objects that one byte of JSON may become.
_JSON_EXPANSION = 20


def save_model(estimator: Any, path: str | PathLike[str]) -> None:
    """Write an estimator to a file atomically, for `tuner.load`."""
    path = Path(path)
    # The locks are taken in the same order as in `learn`.
    with lock_file(path), estimator.lock:
        writer = StateWriter()
        model = writer.write_model(estimator)
        try:  # A file that would not open must not replace one that does.
            validate_model(StateReader(writer.arrays.__getitem__, writer.external).read(model))
        except StateError as error:
            raise InputError(f"Cannot save {path}: field {' '.join(error.args)}.") from error
        pickled, packages = pickle_estimators(writer.external)
        document = {
            "format_version": FORMAT_VERSION,
            "written_by": f"drift-tuner {version('drift-tuner')}",
            "library_versions": get_library_versions({"numpy", "sklearn", *packages}),
            "model": model,
        }
        with (
            write_atomically(path) as temporary_path,
            temporary_path.open("wb") as file,
            ZipFile(file, "w", ZIP_DEFLATED, compresslevel=_FASTEST_COMPRESSION) as archive,
        ):
            with archive.open(_DOCUMENT, "w") as member:
                member.write(json.dumps(document, allow_nan=False).encode())
            for index, array in enumerate(writer.arrays):
                with archive.open(_ARRAY.format(index), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
            if writer.external:
                archive.writestr(_PICKLE, pickled)


def read_archive(path: Path, allow_pickle: bool) -> tuple[Any, int]:
    """Return the model's records, and their format version."""
    with ZipFile(path) as archive:
        _validate_members(archive, path)
        unread = set(archive.namelist())
        document = json.loads(archive.read(_DOCUMENT))
        validate_format_version(document["format_version"], str(path))
        external = []
        if _PICKLE in unread:
            if not allow_pickle:
                raise InputError(
                    t"{path} holds an external estimator as a pickle, and opening that can run any "
                    t"code. If you trust the file, pass {Option('allow_pickle', True)}."
                )
            data = archive.read(_PICKLE)
            if document["format_version"] == 2:
                external = RecordUnpickler(data, path, allow_pickle).load()
            else:
                external = EstimatorUnpickler(data, path, document["library_versions"]).load()

        def read_array(index: int) -> Any:
            unread.remove(name := _ARRAY.format(index))  # A second read would evade the size limit.
            with archive.open(name) as member:
                return np.lib.format.read_array(member, allow_pickle=False)

        return StateReader(read_array, external).read(document["model"]), document["format_version"]


def _validate_members(archive: ZipFile, path: Path) -> None:
    members = archive.infolist()
    n_bytes = sum(
        m.file_size * (_JSON_EXPANSION if m.filename == _DOCUMENT else 1) for m in members
    )
    if n_bytes > (max_bytes := psutil.virtual_memory().total):
        raise InputError(
            f"{path} would take {n_bytes / 1e9:,.1f} GB once decompressed, and this machine has "
            f"{max_bytes / 1e9:,.1f} GB. Copy it again, or open it on a larger machine."
        )
    for member in members:
        # With other methods, zipfile does not limit the output to the declared size.
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise BadZipFile(f"{member.filename} has compression method {member.compress_type}")
    if corrupted := archive.testzip():
        raise BadZipFile(f"{corrupted} fails its checksum")
    if _DOCUMENT not in archive.namelist():
        raise InputError(
            f"{path} is not a saved model: it has no {_DOCUMENT}. Give a file from `tuner run "
            "--save` or `model.save`."
        )
