import os
import shutil
import socket
from types import SimpleNamespace

import pytest

from tuner.core.errors import Failure, InputError
from tuner.execution import ray_session, resources
from tuner.execution.pool import validate_workers


def limit_memory(monkeypatch, free):
    monkeypatch.setattr("ray._private.utils.estimate_available_memory", lambda: free)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_worker_count_respects_cpu_affinity():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert resources.count_usable_cores() == 1
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(("free", "cores"), [(7e8, 1), (2e9, 3), (1e12, 64)])
def test_worker_count_respects_memory(monkeypatch, free, cores):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    limit_memory(monkeypatch, free)
    assert resources.count_usable_cores() == cores


def test_reports_insufficient_memory(monkeypatch):
    limit_memory(monkeypatch, 2e8)
    assert "Only 0.20 GB of memory is free" in resources.describe_resource_shortage()


def test_address_space_limit_shrinks_object_store_or_is_reported(monkeypatch):
    limit_memory(monkeypatch, 2e10)
    monkeypatch.setattr(resources, "_get_free_address_space", lambda: 9e8)
    assert (resources.describe_resource_shortage(), resources.compute_object_store_bytes()) == (
        None,
        3e8,
    )
    monkeypatch.setattr(resources, "_get_free_address_space", lambda: -9e8)
    assert "1.0 GB more virtual memory" in resources.describe_resource_shortage()


def test_reports_full_temporary_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert f"{tmp_path} is full" in resources.describe_resource_shortage()


def test_unreachable_head_times_out(monkeypatch):
    monkeypatch.setattr(ray_session, "HEAD_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr("ray._private.services.resolve_ip_for_localhost", lambda host: host)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        with pytest.raises(Failure, match="Nothing answers there"):
            ray_session.wait_for_head(f"127.0.0.1:{unlistening_socket.getsockname()[1]}")


@pytest.mark.parametrize("address", ["ray://127.0.0.1:10001", "http://127.0.0.1:8265"])
def test_rejects_unsupported_address(address):
    with pytest.raises(InputError, match="ray_address='HEAD:6379'"):
        validate_workers(None, address)
