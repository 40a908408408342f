"""Format 2 to 3 for the learners (except networks and the SVM), ensembles and feature stages."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tuner.persistence.records import Record

_BATCH_METHOD = {"rows_learnt": "n_learned", "_gives_shares": "_returns_scores"}
_ROWWISE_MODEL = {
    "n_classes": "n_known_classes",
    "_n_keys": "_n_hashed",
    "_early": "_initial_rows",
    "_n_early": None,
}

RENAMED_FIELDS = {
    "ballots": {"_cast": "_votes"},
    "calibrator": {"_first_variances": "_prior_variances", "_n_seen": "_n_seen_classes"},
    "derived": {"_rates": "_target_encoder", "_first": "_n_padding"},
    "dwm": _BATCH_METHOD | {"_births": "_expert_ids", "_ballots": "_vote_history"},
    "flat-trees": {"scored": "class_indices"},
    "gf": _BATCH_METHOD | {"_weights": None},
    "knn": _ROWWISE_MODEL | {"_memory": "_ring", "_gap": None, "_span": None},
    "label-lags": {"_n_keys": "_n_hashed", "_latest": "_recent_labels"},
    "label-rates": {"_groups": "_blocks"},
    "linear": _ROWWISE_MODEL
    | {
        "_most_correlated": "_max_covariance_size",
        "_is_taught": "_is_seen",
        "_keys": "_hashed_weights",
    },
    "moving-average": {"_n_keys": "_n_hashed"},
    "nb": {"_n_classes": "_n_seen_classes"},
    "online-forest": {"_rules": "_params", "_progress": "_counters", "_memory": "_window"},
    "online-forest.memory": {"numbers": "row_indices"},
    "online-forest.rules": {"window": "window_size"},
    "online-forest.trees": {"earlier": "previous_rows"},
    "river": _BATCH_METHOD | {"_given": "_river_labels"},
    "sea": _BATCH_METHOD | {"_births": "_expert_ids", "_seats": "_membership"},
}


def _add_fields(**values: Any) -> Callable[[Record], None]:
    return lambda record: record.fields.update(values)


def _unpack_options(*names: str, **added: Any) -> Callable[[Record], None]:
    """Return a row-wise model's rewrite, which makes a field of each item of `_options`."""
    added |= {"is_regression": False, "_is_absolute": False, "_initial_weights": None}
    return lambda record: record.fields.update(
        zip(names, record.fields.pop("_options"), strict=True), **added
    )


def _trim_recent_rows(record: Record) -> None:
    """Models that were first saved in format 1 may include the buffers' unused rows."""
    fields = record.fields
    fields.update(_X=fields["_X"][: fields["_end"]], _y=fields["_y"][: fields["_end"]])


REWRITES = {
    "recent-rows": _trim_recent_rows,
    "knn": _unpack_options(
        "_is_squared", "_uses_age", "_learning_rate", "_metric_window", "_metric_delay"
    ),
    "linear": _unpack_options("_is_logistic", "_adaptation", "_hashed_drift", _median_error=1.0),
    "custom": _add_fields(_is_regression=False),
    "tree": _add_fields(_loss="log"),
    "forest": _add_fields(_loss="log"),
    "boost": _add_fields(
        _loss="log",
        _categories=(),
        _is_stationary=False,
        _n_observed=0,
        _next_fit=0,
        _next_validation=0,
        _n_rounds=0,
    ),
    "online-forest.memory": _add_fields(sample_weights=np.zeros(0, np.float32)),
    "online-forest.rules": _add_fields(is_regression=False, is_absolute=False),
}
RENAMED_CLASSES = {
    "ballots": "vote-history",
    "label-rates": "target-encoder",
    "linear.keys": "linear.hashed-weights",
    "online-forest.memory": "online-forest.window",
    "online-forest.rules": "online-forest.params",
}
