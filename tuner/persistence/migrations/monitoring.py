"""Format 2 to 3: the monitors and the ring buffer."""

import numpy as np

from tuner.persistence.records import Record

_NO_TIME = int(np.iinfo(np.int64).min)

RENAMED_FIELDS = {
    "latest": {"n_rows": "capacity", "_parts": "_chunks", "_n_added": None},
    "monitor": {"detector": "_detector", "learnt": "_learned_rows"},
    "monitor.column": {"new": "new_categories"},
    "monitor.columns": {"_counts": "_histograms", "_waiting": None, "_n_waiting": None},
    "monitor.detector": {"_awaited": "_pending_increases"},
    "monitor.learnt-rows": {"_latest": "_row_hashes", "_files": "_file_digests"},
}
RENAMED_CLASSES = {"latest": "ring-buffer", "monitor.learnt-rows": "monitor.learned-rows"}


def _rewrite_monitor(monitor: Record) -> None:
    labels = monitor.fields["_y"].fields
    ones = np.ones(sum(map(len, labels["_chunks"])), np.float32)
    weights = Record("ring-buffer", {"capacity": labels["capacity"], "_chunks": [ones]})
    monitor.fields |= {"baseline": None, "_weights": weights}


def _rewrite_adwin(adwin: Record) -> None:
    """Buckets gain a seasonal offset. The rare classes' series had another scale, so restarts."""
    buckets, n_full = (
        np.insert(adwin.fields["_buckets"], 3, 0, axis=2),
        adwin.fields["_n_full"].copy(),
    )
    buckets[3:], n_full[3:] = 0, 0
    adwin.fields |= {"_buckets": buckets, "_n_full": n_full, "_tied": np.zeros((len(buckets), 5))}


def _rewrite_detector(detector: Record) -> None:
    counts = detector.fields["_class_counts"]
    seasonality = {
        "_hourly": np.zeros((4, 14, 24, 3)),
        "_estimates": np.zeros((4, 24, 2)),
        "_hours": np.full(2, _NO_TIME),
    }
    detector.fields |= {
        "_seasonality": Record("monitor.seasonality", seasonality),
        "_mean_probabilities": counts / max(1, counts.sum()),
        "_initial_errors": np.zeros(2),
        "_time": _NO_TIME,
    }


REWRITES = {
    "monitor": _rewrite_monitor,
    "monitor.adwin": _rewrite_adwin,
    "monitor.detector": _rewrite_detector,
}
