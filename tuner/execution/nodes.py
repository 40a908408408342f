"""Monitoring a cluster's nodes: their cores, memory and package versions."""

import time
from collections.abc import Callable, Iterable
from importlib.metadata import version
from typing import Any

import ray

from tuner.core.errors import Failure
from tuner.execution.autoscaler import CoreRequest, is_starting_nodes
from tuner.execution.ray_session import LocalRay

REFRESH_INTERVAL_SECONDS = 1.0
# How long a cluster may be without a usable core, and how long while it is starting a node.
NO_CPU_TIMEOUT_SECONDS, NODE_START_TIMEOUT_SECONDS = 30.0, 900.0
# How long the nodes that are there at the start get to report their libraries.
VERSION_CHECK_TIMEOUT_SECONDS = 60.0
NODE_LABEL = "ray.io/node-id"
# What workers import. Another version could compute other scores, or fail to read the data.
WORKER_PACKAGES = (
    "annotated-types",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "pydantic",
    "scikit-learn",
    "scipy",
    "threadpoolctl",
)


class NodeMonitor:
    def __init__(
        self, local: LocalRay | None, requested_cores: int, notify: Callable[[str], None]
    ) -> None:
        """Ask the autoscaler for more cores while there are fewer than `requested_cores`."""
        self.cores = 0
        self.max_node_memory = 0.0
        self._local, self._requested_cores, self._notify = local, requested_cores, notify
        self._request = CoreRequest()
        self._checks: dict[str, Any] = {}
        # Each checked node's error, or "" if it is usable.
        self._node_errors: dict[str, str] = {}
        self._refreshed_at = self._had_cores_at = time.monotonic()
        self._refresh_nodes(is_initial=True)
        if not self.cores:
            notify("The cluster has no usable CPU yet. Asking its autoscaler, if it has one.")

    @property
    def selector(self) -> dict[str, str]:
        """Keeps tasks off the nodes that are faulty or not yet checked."""
        return _build_exclusion_selector(
            [*self._checks, *(node for node, error in self._node_errors.items() if error)]
        )

    def refresh(self) -> None:
        if self._local:
            self._local.check_alive()
        elif time.monotonic() - self._refreshed_at > REFRESH_INTERVAL_SECONDS:
            self._refresh_nodes(is_initial=False)

    def close(self) -> None:
        self._request.update(0, {})

    def _refresh_nodes(self, is_initial: bool) -> None:
        nodes = {n["NodeID"]: n for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")}
        for node in nodes.keys() - self._node_errors.keys() - self._checks.keys():
            if self._local:
                self._node_errors[node] = ""
            else:
                self._checks[node] = _submit_version_check(node)
        self._checks = {node: check for node, check in self._checks.items() if node in nodes}
        checks = list(self._checks.values())
        timeout = VERSION_CHECK_TIMEOUT_SECONDS if is_initial else 0
        finished = ray.wait(checks, num_returns=len(checks), timeout=timeout)[0] if checks else []
        for node in [node for node, check in self._checks.items() if check in finished]:
            self._node_errors[node] = error = _get_check_error(self._checks.pop(node))
            message = f"The node {nodes[node]['NodeName']} ({node[:8]}) {error}."
            if error and is_initial:
                raise Failure(f"{message} Install the same packages on every node.")
            if error:
                self._notify(f"{message} It gets no trials.")
        usable = [nodes[node]["Resources"] for node in nodes if self._node_errors.get(node) == ""]
        self.cores = sum(int(resources["CPU"]) for resources in usable)
        self._refreshed_at = time.monotonic()
        if self.cores:
            self._had_cores_at = self._refreshed_at
            self.max_node_memory = max(resources.get("memory", 0.0) for resources in usable)
        else:
            self._check_timeout(self._refreshed_at - self._had_cores_at)
        if not self._local:
            pending_cores = sum(int(nodes[node]["Resources"]["CPU"]) for node in self._checks)
            self._request.update(
                max(0, self._requested_cores - self.cores - pending_cores),
                _build_exclusion_selector(nodes),
            )

    def _check_timeout(self, waited_seconds: float) -> None:
        if waited_seconds > NODE_START_TIMEOUT_SECONDS or (
            waited_seconds > NO_CPU_TIMEOUT_SECONDS and not is_starting_nodes()
        ):
            raise Failure(
                f"The cluster has had no usable CPU for {waited_seconds:.0f} s. Start a node with "
                "`ray start --address=…`, and run this again."
            )


def _build_exclusion_selector(nodes: Iterable[str]) -> dict[str, str]:
    listed = ",".join(sorted(nodes))
    return {NODE_LABEL: f"!in({listed})"} if listed else {}


def _submit_version_check(node: str) -> Any:
    packages = WORKER_PACKAGES

    def get_versions() -> dict[str, str]:  # Nested, so that it runs where tuner cannot be imported.
        from contextlib import suppress
        from importlib import metadata

        installed = {}
        for package in packages:
            with suppress(metadata.PackageNotFoundError):
                installed[package] = metadata.version(package)
        return installed

    options: dict[str, Any] = {"num_cpus": 0, "label_selector": {NODE_LABEL: node}}
    return ray.remote(get_versions).options(**options).remote()


def _get_check_error(check: Any) -> str:
    try:
        installed = ray.get(check)
    except ray.exceptions.RayError as error:
        return f"cannot start a worker: {error}"
    return " and ".join(
        f"has {package} {installed[package]}, not {version(package)}"
        if package in installed
        else f"lacks {package}"
        for package in WORKER_PACKAGES
        if installed.get(package) != version(package)
    )
