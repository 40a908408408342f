"""Running the command in a subprocess, and polling its study in the database."""

import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil

from tuner.storage.database import Database
from tuner.storage.studies import load_all_studies

TUNER = [sys.executable, "-m", "tuner"]
# A new network namespace with loopback and nothing else.
ISOLATED = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def can_isolate():
    return bool(shutil.which("unshare")) and not subprocess.run([*ISOLATED, "true"]).returncode


def start_command(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*TUNER, *map(str, arguments)], **pipes | options)


def read_trials(storage):
    """Return the trials of all the database's studies."""
    with Database(storage) as database:
        studies = load_all_studies(database).values()
        return [trial for study in studies for trial in study.trials.by_id.values()]


def read_trial_states(storage):
    return Counter(trial.state for trial in read_trials(storage))


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def list_descendants(process):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def kill_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
