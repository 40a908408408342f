import errno
import fcntl
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tuner.io.atomic import lock_file, write_atomically

KILLED_WRITER = """
import os, pathlib, sys
from tuner.io.atomic import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as temporary_path:
    temporary_path.write_text("half")
    os.kill(os.getpid(), 9)
"""


def write_file(path, text):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


def test_killed_write_keeps_old_file_and_next_write_removes_temporary_files(tmp_path):
    write_file(tmp_path / "a.csv", "old")
    killed = subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "a.csv"])
    assert killed.returncode == -signal.SIGKILL
    assert list(tmp_path.glob(".*/a.csv"))
    write_file(tmp_path / "b.csv", "other")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"a.csv": "old", "b.csv": "other"}


def test_keeps_temporary_files_of_active_writer(tmp_path):
    with write_atomically(tmp_path / "a.csv") as temporary_path:
        temporary_path.write_text("slow")
        write_file(tmp_path / "b.csv", "quick")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {
        "a.csv": "slow",
        "b.csv": "quick",
    }


@pytest.fixture(params=[None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def any_file_system(request, monkeypatch):
    """With `flock`, and with each way of lacking it."""

    def fail(*_):
        raise OSError(request.param, os.strerror(request.param))

    if request.param:
        monkeypatch.setattr(fcntl, "flock", fail)


@pytest.mark.usefixtures("any_file_system")
def test_lock_is_reentrant_and_excludes_other_threads(tmp_path):
    path, is_blocked = tmp_path / "a", threading.Event()

    def append():
        with lock_file(path, lambda _: is_blocked.set()):
            write_file(path, path.read_text() + " second")

    with ThreadPoolExecutor() as pool, lock_file(path):
        other = pool.submit(append)
        assert is_blocked.wait(60)
        with lock_file(path):
            write_file(path, "first")
    other.result()
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"a": "first second"}


def test_keeps_owner_group_and_mode(tmp_path):
    write_file(path := tmp_path / "a", "old")
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), max(os.getgroups(), default=-1))
    os.chown(path, *owner)
    path.chmod(0o640)
    before = path.stat()
    write_file(path, "new")
    after = path.stat()
    assert after.st_ino != before.st_ino
    assert (after.st_uid, after.st_gid, after.st_mode) == (before.st_uid, before.st_gid, 0o100640)


def test_full_disk_names_the_path_and_keeps_the_old_file(tmp_path):
    write_file(path := tmp_path / "a", "old")
    with pytest.raises(OSError, match="No space left") as raised, write_atomically(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert raised.value.filename == str(path)
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]
