"""The server's Prometheus metrics."""

from collections.abc import Callable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS_BUCKETS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5
_ROW_BUCKETS = 1, 4, 16, 64, 256, 1024, 4096


class Metrics:
    def __init__(self, get_model_version: Callable[[], float]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        request_seconds = Histogram(
            "tuner_request_seconds",
            "Duration of requests.",
            ["endpoint", "status"],
            registry=registry,
            buckets=_SECONDS_BUCKETS,
        )
        # Takes the endpoint and the status. `labels` alone validates and locks at each call.
        self.get_request_histogram = cache(request_seconds.labels)
        self.batch_rows = Histogram(
            "tuner_batch_rows",
            "Rows in a prediction batch.",
            registry=registry,
            buckets=_ROW_BUCKETS,
        )
        self.labels = Counter("tuner_labels", "Labels received.", ["outcome"], registry=registry)
        self.reloads = Counter("tuner_reloads", "Models swapped in.", registry=registry)
        self.checkpoints = Counter("tuner_checkpoints", "Checkpoints written.", registry=registry)
        self.failures = Counter(
            "tuner_failures", "Failed reloads and checkpoints.", ["task"], registry=registry
        )
        version = Gauge(
            "tuner_model_version", "Rows that the model has learned.", registry=registry
        )
        version.set_function(get_model_version)
