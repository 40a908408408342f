"""Compiling uncached kernels in a subprocess while the data is read."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tuner.estimators.registry import MODELS
from tuner.evaluation.kernels import CHANGE_DETECTOR, compile_model, is_compiled


@contextmanager
def compile_in_background(names: Iterable[str]) -> Iterator[None]:
    """Compile on a best-effort basis: workers compile the rest, and report any error."""
    missing = [name for name in names if not is_compiled(name)]
    if not missing:
        yield
        return
    # With -P, files in the working directory cannot shadow modules.
    command = [sys.executable, "-P", "-m", __name__, *missing]
    devnull = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=devnull, stderr=devnull
    ) as process:
        try:
            yield
        finally:
            process.kill()


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for name in sys.argv[1:]:
        # Models registered by the user's program are unknown in this process.
        if name in (*MODELS, CHANGE_DETECTOR):
            compile_model(name)
