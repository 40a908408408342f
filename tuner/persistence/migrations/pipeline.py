"""Format 2 gave each stage its own queue of pending rows, and had no rule for tied timestamps."""

from typing import Any

import numpy as np

from tuner.persistence.records import Record

_NO_TIME = int(np.iinfo(np.int64).min)

_METHODS = "sea", "dwm", "gf", "online", "river"

RENAMED_FIELDS = {
    "pipeline": {"_decision": "decision", "_is_blend": "is_blend", "n_variants": None},
    "stationary": {
        "_decision": "decision",
        "_gives_probabilities": "has_probabilities",
        "_derived": "derived",
        "_expert": "expert",
        "_learner": "learner",
        "_calibrator": "calibrator",
    },
}


def _make_queue(rows: Any) -> Record:
    return Record("row-queue", {"rows": rows})


def _make_label_buffer() -> Record:
    X, y, times = np.empty((0, 0), np.float32), np.empty(0, np.int32), np.empty(0, np.int64)
    history = Record("label-buffer.run", {"X": X, "y": y, "times": times, "weights": np.empty(0)})
    return Record("label-buffer", {"runs": [], "history": history})


def _add_event_columns(selection: Record) -> None:
    selection.fields |= {"id": None, "label_time": None, "weight": None, "task": None, "entity": ()}


def _add_cost(protocol: Record) -> None:
    protocol.fields["cost"] = None


def _rewrite_clock(clock: Record) -> None:
    old = clock.fields
    delay, n_labeled = old["delay"], old["n_labelled"]
    is_timed = isinstance(delay, str)
    clock.fields = {
        "delay": delay,
        "n_labeled": n_labeled,
        "n_arrived": n_labeled - len(old["_due"]) if is_timed else max(n_labeled - delay, 0),
        "time": old["_now"] if old["_now"] > _NO_TIME + 1 else _NO_TIME,
        "n_labeled_before_time": n_labeled,
        "has_ties": False,
        "arrival_times": _make_queue(old["_due"]),
    }


def _rewrite_pipeline(pipeline: Record) -> None:
    fields = pipeline.fields
    # By source, the queues of the stages that read it.
    readers: list[list[dict[str, Any]]] = [[]]

    def make_node(delayed: Record, source: int) -> Record:
        readers[source].append(old := delayed.fields)
        node = {"stage": old["stage"], "source": source, "batch_size": old["batch_size"]}
        return Record("node", node)

    def add_source() -> int:
        readers.append([])
        return len(readers) - 1

    features, members = [], []
    for member in fields["members"]:
        source = 0
        for delayed in member.fields["_features"]:
            features.append(make_node(delayed, source))
            source = add_source()
        members.append(make_node(member.fields["_method"], source))
    calibrators = [make_node(delayed, add_source()) for delayed in fields["calibrators"]]
    longest = [
        max((old["waiting"].fields for old in queues), key=lambda queue: len(queue["_y"]))
        for queues in readers
    ]
    clock = fields.pop("clock")
    # Format 1 learned each label at once, whatever the delay.
    n_learned = max(old["n_learnt"] for queues in readers for old in queues)
    clock.fields["n_arrived"] = max(clock.fields["n_arrived"], n_learned)
    scheduler = {
        "clock": clock,
        "weights": None,
        "buffer": _make_label_buffer(),
        "batch_sizes": [sorted({old["batch_size"] for old in queues}) for queues in readers],
        "labels": _make_queue(max((queue["_y"] for queue in longest), key=len)),
        "inputs": [_make_queue(queue["_X"]) for queue in longest],
    }
    fields |= {"features": features, "members": members, "calibrators": calibrators}
    fields["scheduler"] = Record("scheduler", scheduler)
    fields.setdefault("switches", ())
    fields |= {"weight_total": 0.0, "n_weighted": 0}
    _add_task(fields)


def _add_task(fields: dict[str, Any]) -> None:
    fields["task"] = Record("classification", {n: fields.pop(n) for n in ("labels", "decision")})


def _rewrite_stationary(model: Record) -> None:
    model.fields = {"switches": (), "derived": None} | model.fields
    calibrator = model.fields.pop("calibrator")
    model.fields["calibrators"] = [calibrator] if calibrator else []
    _add_task(model.fields)


def _rewrite_target_encoder(encoder: Record) -> None:
    encoder.fields |= {"_scaler": None, "_is_log": False}


def _rewrite_dict_columns(columns: Record) -> None:
    columns.fields["_weights"] = None


def _rewrite_labels(labels: Record) -> None:
    labels.fields["expected"] = None


def _rewrite_estimator(estimator: Record) -> None:
    """A model that was trained on a table refuses unknown labels."""
    if estimator.name != "blend.estimator":
        estimator.fields["entities"] = "off"
    model = estimator.fields.get("model_")
    if model and estimator.fields.get("encoding") is not None:
        labels = model.fields["task"].fields["labels"].fields
        labels["expected"] = () if len(labels["values"]) > 1 else None


REWRITES = {
    "blend.estimator": _rewrite_estimator,
    **{f"method.{name}.estimator": _rewrite_estimator for name in _METHODS},
    "clock": _rewrite_clock,
    "dict-columns": _rewrite_dict_columns,
    "label-rates": _rewrite_target_encoder,
    "labels": _rewrite_labels,
    "origin.protocol": _add_cost,
    "origin.selection": _add_event_columns,
    "pipeline": _rewrite_pipeline,
    "stationary": _rewrite_stationary,
}
