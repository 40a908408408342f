"""Format 2 kept the learned rows' hashes in the monitor, and had no lineage."""

from hashlib import blake2b

import numpy as np

from tuner.persistence.records import Record, iter_records

_METHODS = "sea", "dwm", "gf", "online", "river"
_LEARNERS = "svm", "srbm", "mlp", "nb", "tree", "forest", "boost", "knn", "linear", "custom"


def _compute_lineage(estimator: Record) -> str:
    """Return a digest of the model, which is the same each time that its file is opened."""
    digest = blake2b(digest_size=16)
    for record in iter_records(estimator):
        for value in record.fields.values():
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, np.ndarray) and not item.dtype.hasobject:
                    digest.update(item.tobytes())
                elif isinstance(item, str | int | float):
                    digest.update(ascii(item).encode())
    return digest.hexdigest()


def _add_history(estimator: Record) -> None:
    if "model_" not in estimator.fields:
        return
    lineage, hashes, digests = _compute_lineage(estimator), np.empty(0, np.uint64), []
    if monitor := estimator.fields.get("monitor_"):
        old = monitor.fields.pop("_learned_rows").fields
        hashes, digests = np.concatenate(old["_row_hashes"].fields["_chunks"]), old["_file_digests"]
    learned_rows = {
        "_keys": Record("row-queue", {"rows": np.empty((0, 3), np.uint64)}),
        "_is_complete": False,
        "_format_2_hashes": hashes,
        "_format_2_digests": digests,
    }
    history = {"lineage": lineage, "log_url": None, "log_id": None, "label_sequence": 0}
    rows = Record("learned-rows", learned_rows)
    estimator.fields["history_"] = Record("training-history", {**history, "rows": rows})


def _drop_learned_rows(estimator: Record) -> None:
    """A stationary model learns no further rows."""
    if monitor := estimator.fields.get("monitor_"):
        del monitor.fields["_learned_rows"]


REWRITES = {
    "blend.estimator": _add_history,
    **{f"method.{name}.estimator": _add_history for name in _METHODS},
    **{f"learner.{name}.estimator": _drop_learned_rows for name in _LEARNERS},
}
