"""Asking a cluster's autoscaler for cores.

The request is made of tasks that wait for a new node. Ray's `request_resources` would replace the
user's own request, and would go on holding paid nodes after this process was killed.
"""

import json
from typing import Any

import ray


class CoreRequest:
    def __init__(self) -> None:
        self._request: tuple[int, dict[str, str]] = 0, {}
        self._pending_tasks: list[Any] = []

    def update(self, cores: int, new_nodes: dict[str, str]) -> None:
        """Request `cores` more cores on nodes that match the label selector `new_nodes`."""
        if (cores, new_nodes) == self._request:
            return
        self._request = cores, new_nodes
        for task in self._pending_tasks:
            ray.cancel(task)
        options: dict[str, Any] = {"num_cpus": 1, "label_selector": new_nodes}
        placeholder = ray.remote(lambda: None).options(**options)
        self._pending_tasks = [placeholder.remote() for _ in range(cores)]


def is_starting_nodes() -> bool:
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.autoscaler.v2.sdk import get_cluster_status
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental.internal_kv import _internal_kv_get

    if is_autoscaler_v2():
        status = get_cluster_status(ray.get_runtime_context().gcs_address)
        return bool(status.pending_nodes or status.pending_launches)
    status_json = _internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}"
    report = json.loads(status_json).get("autoscaler_report", {})
    return bool(report.get("pending_nodes") or report.get("pending_launches"))
