"""Corrupts each array and integer of saved models, and prints those that load and then fail.

Run as `python -m tests.support.mutations [PATTERN]`, where the regular expression selects
among names such as `monitor.adwin:_n_full dtype`. Each attempt runs in a forked process, so that
a crash in a kernel is a result.
"""

import os
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from copy import deepcopy
from pathlib import Path

import numpy as np
import psutil

import tuner
from tests.persistence.test_format_2 import SALES_MODELS, TABLE_MODELS, read_later_rows
from tuner.core.state import StateError
from tuner.persistence.archive import read_archive
from tuner.persistence.building import build_model, validate_model
from tuner.persistence.records import iter_records

# Far enough outside any array for an unchecked index to reach unmapped memory.
FAR = 2**30
TIMEOUT_SECONDS = 60
MAX_EXTRA_BYTES = 2**29


def iter_mutations(value, random):
    """Yield a description and a corrupted copy of `value`, for each way to corrupt it."""
    if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "biufV":
        yield "dtype", np.zeros(value.shape, np.int8)
        yield "ndim", value[None]
        for axis in range(value.ndim):
            yield f"axis {axis} truncated", value.take(range(value.shape[axis] // 2), axis)
        for name in value.dtype.names or [...]:
            for number in (FAR, -FAR) if value[name].dtype.kind in "iu" else ():
                copy = value.copy()
                copy[name][random.random(value.shape) < 0.5] = np.array(number).astype(np.int64)
                copy[name][(0,) * value.ndim] = np.array(number).astype(value[name].dtype)
                yield f"{name} = {number}", copy
    elif type(value) is int:
        yield from ((f"= {number}", number) for number in (FAR, -FAR, 0))
    elif type(value) in (list, tuple) and value:
        yield "truncated", value[:-1]
        for index in range(len(value) if type(value) is tuple else 1):
            for description, item in iter_mutations(value[index], random):
                items = [*value[:index], item, *value[index + 1 :]]
                yield f"[{index}] {description}", type(value)(items)


def use_model(records, X, y):
    model = build_model(records)
    model.predict_proba(X)
    if hasattr(model, "partial_fit"):
        model.partial_fit(X, y).predict_proba(X)


def find_failure(records, X, y):
    """Return how using the model fails, or None if it works or is refused."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            signal.alarm(TIMEOUT_SECONDS)
            max_bytes = psutil.Process().memory_info().vms + MAX_EXTRA_BYTES
            resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
            use_model(records, X, y)
        except tuner.InputError, MemoryError:  # A size of FAR may be valid, and only too large.
            pass
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            os.write(writer, f"{error!r:.100} in {frame.name}".encode())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        message = pipe.read()
    status = os.waitpid(pid, 0)[1]
    return signal.Signals(os.WTERMSIG(status)).name if os.WIFSIGNALED(status) else message or None


def iter_outcomes(path, seen, pattern):
    """Yield the name and the outcome of each mutation that is not in `seen`."""
    with tempfile.TemporaryDirectory() as directory:
        tuner.load(path, allow_pickle=True).save(saved := Path(directory) / "model")
        records, _ = read_archive(saved, allow_pickle=True)
    X, y = read_later_rows(path)
    use_model(deepcopy(records), X, y)  # Loads the kernels before forking.
    for record in iter_records(records):
        class_name = re.sub(r".*\.estimator", "estimator", record.name)
        # An encoding is a document, which its own schema validates.
        for field, original in record.fields.items() if record.name != "encoding" else ():
            for description, value in iter_mutations(original, np.random.default_rng(0)):
                name = f"{class_name}:{field} {description}"
                if name in seen or not re.search(pattern, name):
                    continue
                seen.add(name)
                record.fields[field] = value
                try:
                    validate_model(records)
                except StateError:
                    yield name, "refused"
                else:
                    yield name, find_failure(records, X, y) or "works"
            record.fields[field] = original


def main(pattern=""):
    warnings.simplefilter("ignore")
    seen, n_refused = set(), 0
    for path in SALES_MODELS + TABLE_MODELS:
        for name, outcome in iter_outcomes(path, seen, pattern):
            n_refused += outcome == "refused"
            if outcome not in ("refused", "works"):
                print(f"{path.stem}: {name}: {outcome}", flush=True)
    print(f"{n_refused} of {len(seen)} refused")


if __name__ == "__main__":
    main(*sys.argv[1:])
