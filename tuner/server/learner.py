"""The learner: a child process that trains the model file on the prediction log's new labels.

A thread would hold the GIL during a refit, and stall predictions. The protocol is one line of JSON
each way for each checkpoint, so the child exits when the server's end of the pipe closes.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from threadpoolctl import threadpool_limits

from tuner.api.feedback import learn_logged_labels
from tuner.api.serving import load_model, open_log
from tuner.api.training import Trainer
from tuner.core.errors import Failure, TunerError
from tuner.io.atomic import lock_file, write_atomically

type FileVersion = tuple[int, int, int] | None


class _ModelReplaced(Exception):
    """Another program replaced the model file, without its lock, during a checkpoint."""


def get_file_version(path: Path) -> FileVersion:
    """Return a value that changes when the file does, or None if it cannot be accessed."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def write_checkpoint(path: Path, url: str, allow_pickle: bool) -> None:
    """Learn as `tuner learn --log` does, but keep a model that is moved to `path` meanwhile."""
    # A float32 product depends on the thread count.
    with suppress(_ModelReplaced), lock_file(path):
        version, model = get_file_version(path), load_model(path, allow_pickle)
        with open_log(model, url) as log, model.lock, threadpool_limits(1):
            if learn_logged_labels(model, log, Trainer(model), lambda _: None):
                with write_atomically(path) as draft:
                    model.save(draft)
                    if get_file_version(path) != version:
                        raise _ModelReplaced
                log.acknowledge_labels(model.history.log_id, model.history.label_sequence)


class LearnerProcess:
    """Starts the child at the first checkpoint, and again after it has died."""

    def __init__(self, path: Path, url: str, allow_pickle: bool) -> None:
        # Not on the command line, where other users could read the URL's password.
        self._request = json.dumps([str(path), url, allow_pickle])
        self._process: subprocess.Popen[str] | None = None

    def run_checkpoint(self) -> None:
        """Wait until the child has run `write_checkpoint`."""
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C must leave it for the final checkpoint.
            )
        assert self._process.stdout is not None
        with suppress(BrokenPipeError):
            print(self._request, file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise Failure(f"The learner process exited with status {self._process.wait()}.")
        if error := json.loads(reply):
            raise Failure(error)

    def close(self) -> None:
        if self._process is not None:
            self._process.communicate()
            self._process = None


def _serve_checkpoints() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager signals every process.
    replies = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # External estimators print.
    for line in sys.stdin:
        path, url, allow_pickle = json.loads(line)
        message = None
        try:
            write_checkpoint(Path(path), url, allow_pickle)
        except (TunerError, OSError) as error:
            message = str(error)
        with suppress(BrokenPipeError):
            os.write(replies, f"{json.dumps(message)}\n".encode())


if __name__ == "__main__":
    _serve_checkpoints()
