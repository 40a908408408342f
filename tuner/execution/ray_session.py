"""Starting a private Ray that contacts nothing, or joining the user's cluster."""

import logging
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

import tuner
from tuner.core.errors import Failure, InputError, Option
from tuner.execution import resources

_SINGLE_THREAD_ENV = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)
_COMMON_ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the working directory, databases included.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # This handler would abort the process three seconds after SIGTERM, with trials still open.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
# Despite its name, this also keeps Linux from finding and listening on its LAN address.
_LOOPBACK_ENV = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_RAY_CLIENT_MESSAGE = (
    t"Ray Client cannot stream a trial's progress. Run tuner on one of the cluster's nodes, with "
    t"{Option('ray_address', 'HEAD:6379')} or through `ray job submit`."
)
# A head that has only just been started gets this long to listen.
HEAD_TIMEOUT_SECONDS = 10.0
_SERVERS = {"gcs_server": "control server (GCS)", "raylet": "scheduler (raylet)"}


class LocalRay:
    """The servers of a private Ray. Once one has died, calls to Ray block or end the process."""

    def __init__(self) -> None:
        from ray._private import worker

        self._node: Any = worker._global_node

    def check_alive(self) -> None:
        if dead_servers := [name for name, _ in self._node.dead_processes() if name in _SERVERS]:
            cause = resources.describe_full_disk() or (
                "The system may have killed it for lack of memory; its log is in "
                f"{self._node.get_logs_dir_path()}."
            )
            raise Failure(f"Ray's {_SERVERS[dead_servers[0]]} has died. {cause}")
        if disk_error := resources.describe_full_disk():
            raise Failure(disk_error)


def resolve_address(address: str | None) -> str:
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if "://" in address:
        raise InputError(
            t"The Ray address {address} is not one that tuner can join. {_RAY_CLIENT_MESSAGE}"
        )
    return address


@contextmanager
def open_ray_session(address: str | None, workers: int | None) -> Iterator[LocalRay | None]:
    """Connect for the length of the block, and yield the servers if they are our own.

    A program that has already called `ray.init` keeps its own connection.
    """
    import ray
    from ray.util.client import ray as client

    if client.is_connected():
        raise InputError(t"This program is connected through Ray Client. {_RAY_CLIENT_MESSAGE}")
    if ray.is_initialized():
        connected = ray.get_runtime_context().gcs_address
        if address not in (None, "auto") and _find_head(address) != _find_head(connected):
            raise InputError(
                t"{Option('ray_address', address)} cannot be used: this program is connected to "
                t"{connected}. Leave it out, or call ray.shutdown() first."
            )
        yield None
        return
    address = resolve_address(address)
    is_local = address == "local"
    if is_local and (shortage := resources.describe_resource_shortage()):
        raise Failure(f"Cannot start Ray. {shortage}")
    options = _build_local_options(workers) if is_local else _build_cluster_options()
    existing, started = _list_descendants(), set()
    try:
        try:
            with _patch_ray_settings(is_local):
                if not is_local:
                    wait_for_head(address)
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except Exception as error:
            action = "start Ray" if is_local else f"join the Ray cluster at {address}"
            raise Failure(
                f"Cannot {action}: {(is_local and resources.describe_full_disk()) or error}"
            ) from None
        finally:
            started = _list_descendants() - existing
        yield LocalRay() if is_local else None
    finally:
        _shut_down_ray(started)


def wait_for_head(address: str) -> None:
    """Wait for the head's port. Ray would retry for over ten minutes, ignoring SIGTERM."""
    host, _, port = _find_head(address).rpartition(":")
    deadline = time.monotonic() + HEAD_TIMEOUT_SECONDS
    while True:
        try:
            socket.create_connection((host.strip("[]"), int(port)), HEAD_TIMEOUT_SECONDS).close()
            return
        except OSError as error:
            if time.monotonic() >= deadline:
                raise Failure(f"Nothing answers there ({error}). Is its head running?") from None
        time.sleep(HEAD_TIMEOUT_SECONDS / 20)


def _find_head(address: str) -> str:
    from ray._private.services import canonicalize_bootstrap_address

    return str(canonicalize_bootstrap_address(address))


def _list_descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def _build_local_options(workers: int | None) -> dict[str, Any]:
    return {
        "num_cpus": workers or resources.count_usable_cores(),
        "object_store_memory": resources.compute_object_store_bytes(),
        # Stating that there are no accelerators stops Ray from asking a cloud about them.
        "num_gpus": 0,
        "resources": {"TPU": 0},
        "include_dashboard": False,
    }


def _build_cluster_options() -> dict[str, Any]:
    """Ship this package, without the images: nodes get their rows from the object store."""
    environment = {
        "py_modules": [str(Path(tuner.__file__).parent)],
        "excludes": ["*.gz", "__pycache__"],
        "env_vars": _SINGLE_THREAD_ENV,
    }
    return {"runtime_env": environment}


@contextmanager
def _patch_ray_settings(is_local: bool) -> Iterator[None]:
    """Set Ray's environment variables, and patch what has none, for the length of `ray.init`.

    No supported option keeps a local head off the network: `include_dashboard=False` still starts
    the API server, whose usage module asks cloud metadata addresses before it checks
    RAY_USAGE_STATS_ENABLED. Ray reads some variables on import, so their values are patched too.
    """
    replacements: dict[str, Any] = {
        "ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV": False,
        "ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER": True,
        # It would print the servers' raw warnings among our results.
        "ray._private.worker.listen_error_messages": lambda *_: None,
        # Ray records the command line, which may hold the database's password.
        "ray._private.utils.get_entrypoint_name": lambda: "tuner",
        # Ray's handler would exit on the spot, before running trials are closed.
        "ray._private.utils.set_sigterm_handler": lambda _: None,
    }
    if is_local:
        replacements["ray._private.ray_constants.ENABLE_RAY_CLUSTER"] = False
        # Even with the dashboard off, this server starts and probes cloud metadata addresses.
        replacements["ray._private.services.start_api_server"] = lambda *_, **__: (None, None)
        # One machine needs no autoscaler, and nobody reads the workers' logs: 100 MB saved.
        for starter in ("start_monitor", "start_log_monitor"):
            replacements[f"ray._private.node.Node.{starter}"] = lambda *_, **__: None
    variables = _COMMON_ENV | (_LOOPBACK_ENV | _SINGLE_THREAD_ENV if is_local else {})
    if is_local:  # With an explicit token, Ray does not access the home directory.
        variables["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        _reset_token_cache()
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, variables))
        os.environ.pop("TUNER_STORAGE", None)
        for name, replacement in replacements.items():
            stack.enter_context(patch(name, replacement))
        yield


def _reset_token_cache() -> None:
    from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader

    AuthenticationTokenLoader.instance().reset_cache()


def _shut_down_ray(started: set[psutil.Process]) -> None:
    """Ray's own shutdown does not wait for the raylet's children, and its agents can linger."""
    import ray

    processes = set(started)
    for process in started:
        with suppress(psutil.NoSuchProcess):
            processes.update(process.children(recursive=True))
    ray.shutdown()
    _reset_token_cache()  # The program may go on to join a cluster with another.
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=0.2)
