"""From the records of a format-1 pickle to those of format 2.

The constants here are format 2's. They must not follow later changes to the classes' defaults.
"""

from typing import Any

import numpy as np

from tuner.persistence.records import Record, iter_records

_DECISION = {"threshold": None, "positive": None}
_SWITCHES = dict.fromkeys(("calendar", "codes", "many_values", "text"), "off")
_HISTORY = {"label_lags": 0, "lag_classes": 2, "moving_average": 0, "rate_half_life": 10_000}
# The values that format 1 implied, by the learner's name in a record's name.
_ADDED_PARAMETERS: dict[str, dict[str, Any]] = {
    "mlp": {"warm_epochs": 0},
    "srbm": {"cg_batch": 0, "dropout": 0.0},
    "tree": {"grower": "scikit-learn"},
}
_ESTIMATOR_FIELDS = "seed", "encoding", "learner", "label_delay"
_SCALING_FIELDS = "scale", "n_columns", "fill", "centre", "spread", "precise", "components"
_COLUMN_FIELDS = "name", "kind", "categories", "reason"
_MAX_CLASSES = 100


def migrate_format_1(models: list[Record]) -> None:
    """Change models of format 1 into format 2, in place."""
    records = list(iter_records(models))
    for record in records:
        _upgrade_part(record)
    for record in records:
        if record.name.endswith(".estimator"):
            _upgrade_estimator(record)


def _upgrade_part(record: Record) -> None:
    fields = record.fields
    match record.name:
        case "encoding.scaling":
            record.fields = {name: fields[name] for name in _SCALING_FIELDS}
        case "encoding.column":
            record.fields = {name: fields[name] for name in _COLUMN_FIELDS}
        case "encoding":
            record.fields = {name: fields[name] for name in ("scaling", "columns")}
        case "scratch":
            record.fields = {"_vectors": {}}
        case "mlp" | "srbm":
            fields["_is_stationary"] = False
        case "tree":
            fields["_settings"] = fields.pop("_estimator")
            del fields["_seed"]
        case "custom":  # Its estimator has learned class codes, and continues with them.
            fields |= {"_labels": (), "_positive": None}
        case "svm.libsvm":
            fields["_order"] = np.empty(0, np.int64)
        case "svm":
            rows = fields["_ring"] and _unpack_ring(fields["_ring"], fields["_n_seen"])
            fields |= {"_order": np.empty(0, np.int64), "_batch_size": 1}
            fields |= {"_ring": None, "_saved": rows}
        case "sklearn.classifier":
            tree = fields["tree_"].fields
            _flatten_tree(record, tree["nodes"], tree["values"][:, 0], fields["classes_"])
        case "gf":
            fields["_weights"] = np.ones(1)
    if "_settings" in fields:
        fields["_settings"] = _convert_settings(fields["_settings"])


def _convert_settings(record: Record) -> Record:
    """In format 1, an estimator could serve as the settings of its own model."""
    role, name, _ = record.name.split(".")
    parameters = {
        field: value
        for field, value in record.fields.items()
        if field not in _ESTIMATOR_FIELDS and not field.endswith("_")
    }
    return Record(f"{role}.{name}.settings", _ADDED_PARAMETERS.get(name, {}) | parameters)


def _upgrade_estimator(record: Record) -> None:
    role, name, _ = record.name.split(".")
    added: dict[str, Any] = (
        _DECISION | {"origin": None} | _SWITCHES | _ADDED_PARAMETERS.get(name, {})
    )
    if role == "method":
        added |= {"label_delay": 0} | _HISTORY
    fields = record.fields = added | record.fields
    if (model := fields.get("model_")) is None:
        return
    values = model.fields["labels"].tolist()
    common = {
        "labels": Record("labels", {"values": values, "declared": []}),
        "_decision": Record("decision", dict(_DECISION)),
        "switches": (),
    }
    if role == "method":
        pipeline = _convert_stream_model(model.fields, values, int(fields["label_delay"]))
        fields["model_"] = Record("pipeline", common | pipeline)
    else:
        fields["model_"] = Record("stationary", common | _convert_stationary_model(model.fields))


def _convert_stationary_model(old: dict[str, Any]) -> dict[str, Any]:
    return {
        "_gives_probabilities": True,
        "_derived": None,
        "_expert": _convert_expert(old["_expert"], old["_learner"]),
        "_learner": old["_learner"],
        "_calibrator": None,  # The file has no rows to calibrate on.
    }


def _convert_stream_model(old: dict[str, Any], labels: list[Any], delay: int) -> dict[str, Any]:
    method, pending = old["method"], old["_waiting"]
    X, y = map(np.concatenate, zip(*pending, strict=True)) if pending else _make_empty_rows()
    _upgrade_method(method, labels, X)
    n_learned, batch_size = method.fields["rows_learnt"], method.fields["batch_size"]
    n_labeled = n_learned + len(y)
    delayed = _make_delayed(method, batch_size, n_learned, X, y)
    clock = {"delay": delay, "n_labelled": n_labeled, "_now": -(2**63) + 1}
    calibrator = _make_calibrator(len(labels))
    return {
        "clock": Record("clock", clock | {"_due": np.empty(0, np.int64)}),
        "_is_blend": False,
        "members": [Record("member", {"_features": [], "method": method, "_method": delayed})],
        "n_variants": 1,
        "calibrators": [_make_delayed(calibrator, 1, n_labeled, *_make_empty_rows())],
    }


def _upgrade_method(method: Record, labels: list[Any], pending_rows: Any) -> None:
    fields = method.fields
    fields |= {"n_variants": 1, "shared": [labels], "_gives_shares": True}
    if method.name == "river":  # It has learned class codes, and continues with them.
        fields |= {"_labels": range(_MAX_CLASSES), "_given": list(range(len(labels)))}
        fields["_positive"] = None
        return
    learner = fields["_learner"]
    if learner.name == "svm":
        learner.fields["_batch_size"] = fields["batch_size"]
    if "_experts" in fields:
        # Experts that are one object stay one.
        experts = {id(expert): _convert_expert(expert, learner) for expert in fields["_experts"]}
        fields["_experts"] = [experts[id(expert)] for expert in fields["_experts"]]
    elif fields["_expert"] is not None:
        fields["_expert"] = _convert_expert(fields["_expert"], learner)
    if method.name == "dwm":
        fields["_ballots"] = Record("ballots", {"_cast": _index_votes(fields, pending_rows)})
        fields["shared"].append(fields["_ballots"])


def _index_votes(dwm: dict[str, Any], pending_rows: Any) -> dict[int, Any]:
    """Key DWM's votes by row index. Format 1 used the rows learned by then, and the row's bytes."""
    if dwm["_ballots"] is None:
        return {}
    old, size, by_index = dwm["_ballots"].fields, dwm["batch_size"], {}
    for index, row in enumerate(pending_rows, dwm["rows_learnt"]):
        experts, by_row = old["_cast"].get((index - old["_delay"]) // size * size, ((), {}))
        if match := by_row.get(bytes(row)):
            winner, votes = match
            by_index[index] = int(winner), dict(zip(experts, map(int, votes), strict=True))
    return by_index


def _convert_expert(expert: Any, learner: Record) -> Any:
    """An integer is the class code of training rows that had only one class."""
    if learner.name == "tree" and isinstance(expert, int):
        leaf = {"feature": [-1], "threshold": [0.0], "left_child": [-1], "right_child": [-1]}
        _flatten_tree(record := Record("", {}), leaf, np.ones((1, 1)), [expert])
        return record
    if learner.name == "custom" and not isinstance(expert, int):
        fitted = {"labels": expert.classes_, "codes": expert.classes_.astype(np.int32)}
        return Record("custom.expert", {"estimator": expert} | fitted)
    return expert


def _flatten_tree(record: Record, tree: Any, scores: Any, classes: Any) -> None:
    """Make `record` the flat form of a scikit-learn tree, with `scores` by node and class."""
    nodes = np.column_stack([tree[key] for key in ("feature", "left_child", "right_child")])
    is_leaf = nodes[:, 0] < 0
    is_kept = (scores > 0) & is_leaf[:, None]
    counts = is_kept.sum(axis=1)
    # A leaf has -1 for its feature, and the start and stop of its scores for its children.
    leaves = np.column_stack((np.full(len(nodes), -1), counts.cumsum() - counts, counts.cumsum()))
    # Rounding down keeps every float32 on its side of the threshold.
    exact = np.asarray(tree["threshold"])
    rounded = exact.astype(np.float32)
    record.name = "flat-trees"
    record.fields = {
        "classes": np.array(classes, np.int32),
        "roots": np.zeros(1, np.int32),
        "nodes": np.where(is_leaf[:, None], leaves, nodes).astype(np.int32),
        "thresholds": np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded),
        "scored": is_kept.nonzero()[1].astype(np.int32),
        "scores": scores[is_kept],
        "are_logits": False,
    }


def _unpack_ring(ring: Any, n_seen: int) -> tuple[Any, Any]:
    """Return the dense rows and the labels of an SVM's sparse ring buffer, oldest first."""
    (spans, columns, values, _), labels, _ = ring
    slots = np.arange(max(0, n_seen - len(labels)), n_seen) % len(labels)
    X = np.zeros((len(slots), len(columns) // len(labels)), np.float32)
    for row, (start, stop) in zip(X, spans[slots], strict=True):
        row[columns[start:stop]] = values[start:stop]
    return X, labels[slots]


def _make_calibrator(n_classes: int) -> Record:
    """Return a calibrator that knows the classes and has learned nothing else."""
    variances = np.array([0.15, 3.0] + [0.3] * n_classes)
    fields = {"_n_models": 1, "_adaptation": 1e-6, "_n_seen": n_classes}
    arrays = {"_first_variances": variances, "_covariance": np.diag(variances)}
    return Record("calibrator", fields | arrays | {"_weights": np.append(1.0, variances[1:] * 0)})


def _make_delayed(stage: Record, batch_size: int, n_learned: int, X: Any, y: Any) -> Record:
    queue = Record("row-queue", {"_X": X, "_y": y, "_start": 0, "_stop": len(y)})
    fields = {"stage": stage, "batch_size": batch_size, "n_learnt": n_learned}
    return Record("delayed", fields | {"waiting": queue, "_ahead": None})


def _make_empty_rows() -> tuple[Any, Any]:
    return np.empty((0, 0), np.float32), np.empty(0, np.int32)
