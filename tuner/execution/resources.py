"""The CPU, memory and disk available to a local Ray."""

import shutil
from math import inf
from pathlib import Path

import joblib
import psutil

# A worker with its libraries loaded, before any model.
WORKER_BYTES = 3e8
# Ray's servers, its smallest object store and one worker.
MIN_MEMORY_BYTES = 6e8
MIN_OBJECT_STORE_BYTES = 1e8
# Ray's threads reserve this much virtual memory in each process, and hardly use it.
RESERVED_VIRTUAL_BYTES = 1.6e9
# For Ray's sockets and logs.
MIN_FREE_DISK_BYTES = 5e6


def count_usable_cores() -> int:
    """Count the cores that affinity, cpusets and quota allow, and that memory can supply."""
    max_workers = 1 + (_get_free_memory() - MIN_MEMORY_BYTES) // (2 * WORKER_BYTES)
    return max(1, min(joblib.cpu_count(), int(max_workers)))


def compute_object_store_bytes() -> int | None:
    """Every process maps the whole store, so it must fit `ulimit -v`. None leaves it to Ray."""
    address_space = _get_free_address_space()
    return (
        int(max(MIN_OBJECT_STORE_BYTES, address_space / 3))
        if address_space < _get_free_memory()
        else None
    )


def describe_resource_shortage() -> str | None:
    """Return which resource Ray lacks and how to provide it, or None."""
    if (missing := MIN_OBJECT_STORE_BYTES - _get_free_address_space()) > 0:
        return (
            f"It needs {missing / 1e9:.1f} GB more virtual memory than this process may have. "
            "Raise the limit with `ulimit -v`."
        )
    if (free := _get_free_memory()) < MIN_MEMORY_BYTES:
        return (
            f"Only {max(0, free) / 1e9:.2f} GB of memory is free, and it needs "
            f"{MIN_MEMORY_BYTES / 1e9:.1f} GB. Raise the memory limit, or close other programs."
        )
    return describe_full_disk()


def describe_full_disk() -> str | None:
    from ray._common.utils import get_default_ray_temp_dir

    temp_directory = Path(get_default_ray_temp_dir()).absolute()
    directory = next(path for path in (temp_directory, *temp_directory.parents) if path.exists())
    if shutil.disk_usage(directory).free < MIN_FREE_DISK_BYTES:
        return f"The temporary directory {directory} is full. Free some space, or set RAY_TMPDIR."
    return None


def _get_free_memory() -> float:
    from ray._private.utils import estimate_available_memory

    return estimate_available_memory()


def _get_free_address_space() -> float:
    process = psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else -1
    return limit - process.memory_info().vms - RESERVED_VIRTUAL_BYTES if limit >= 0 else inf
