"""Writing files so that a crash, a full disk or a second writer leaves the old contents intact."""

import errno
import os
import secrets
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from tuner.core.errors import InputError

_TEMPORARY_PREFIX = ".tuner-draft-"
_NO_SPACE_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_NO_FLOCK_ERRNOS = errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL
# The (process, thread, path) of each `lock_file` block that is open.
_HELD_LOCKS: set[tuple[int, int, Path]] = set()


def validate_output_path(path: Path, keep: Iterable[Path | None] = ()) -> None:
    """Refuse an impossible output path, or one of the files to `keep`, before any work."""
    if any(other and other.resolve() == path.resolve() for other in keep):
        raise InputError(f"Writing {path} would destroy a file that is in use. Name another.")
    if path.is_dir():
        raise InputError(f"{path} is a directory. Name a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the directory {path.parent} does not exist.")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a path of the same name to write; it replaces `path` when the block succeeds."""
    validate_output_path(path)
    target = path.resolve()
    directory = target.with_name(_TEMPORARY_PREFIX + secrets.token_hex(8))
    with _rewrite_error_path(path, directory):
        if _is_special_file(path):  # It has no old contents to keep.
            yield path
            return
        _remove_stale_directories(target.parent)
        with _lock_temporary_directory(directory):
            directory.mkdir(mode=0o700)
            temporary_path = directory / path.name
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                _copy_permissions(target, temporary_path)
            temporary_path.replace(target)


@contextmanager
def lock_file(path: Path, notify: Callable[[str], None] = lambda _: None) -> Iterator[None]:
    """Wait for any other process or thread that is updating `path`. The holder may lock again."""
    validate_output_path(path)
    target = path.resolve()
    key = os.getpid(), threading.get_ident(), target
    if key in _HELD_LOCKS or _is_special_file(path):
        yield
        return
    lock_path = target.with_name(f".{target.name}.lock")
    with _rewrite_error_path(path, lock_path):
        try:
            lock = _acquire_lock(lock_path, timeout=0)
        except Timeout:
            notify(f"Waiting for another process that is updating {target.name}.")
            lock = _acquire_lock(lock_path, timeout=-1)
    _HELD_LOCKS.add(key)
    try:
        yield
    finally:
        _HELD_LOCKS.remove(key)
        _release_lock(lock, lock_path)


def _is_special_file(path: Path) -> bool:
    return path.exists() and not path.is_file()


@contextmanager
def _rewrite_error_path(path: Path, internal: Path) -> Iterator[None]:
    """Report a full disk, or an error on a path that starts as `internal`, as one on `path`."""
    try:
        yield
    except OSError as error:
        is_internal = str(error.filename).startswith(str(internal))
        if is_internal or (error.filename is None and error.errno in _NO_SPACE_ERRNOS):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def _copy_permissions(source: Path, target: Path) -> None:
    """Copy group, owner and mode separately, since only root may change the owner."""
    status = source.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)) if os.name == "posix" else ():
        with suppress(OSError):
            os.chown(target, owner, group)
    with suppress(PermissionError):  # Some file systems have no modes.
        shutil.copymode(source, target)


def _acquire_lock(path: Path, timeout: float) -> BaseFileLock:
    """Without `flock`, the lock is the existence of a file that names its holder's process."""
    lock: BaseFileLock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(timeout)
    except OSError as error:
        if error.errno not in _NO_FLOCK_ERRNOS:
            raise
        lock = SoftFileLock(f"{path}.pid")
        lock.acquire(timeout)
    return lock


def _release_lock(lock: BaseFileLock, path: Path) -> None:
    # A waiting process sees that the file is gone, and creates another.
    with suppress(OSError):  # On Windows, releasing the lock removes it.
        path.unlink()
    lock.release()


@contextmanager
def _lock_temporary_directory(directory: Path, timeout: float = -1) -> Iterator[None]:
    """Lock a directory, and remove it afterwards. A writer that is killed frees its lock."""
    lock_path = directory.with_suffix(".lock")
    lock = _acquire_lock(lock_path, timeout)
    try:
        yield
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        _release_lock(lock, lock_path)


def _remove_stale_directories(parent: Path) -> None:
    for lock_path in parent.glob(f"{_TEMPORARY_PREFIX}*.lock"):
        # Its writer may be alive, or another user.
        with suppress(OSError), _lock_temporary_directory(lock_path.with_suffix(""), timeout=0):
            pass
