"""Format 2 to 3 for the methods, which had neither regression nor sample weights."""

import numpy as np

RENAMED_FIELDS = {"river": {"_classifier": "_estimator"}}

REWRITES = {
    "dwm": lambda record: record.fields.update(
        _loss="log", _sample_weights=np.empty(0), _error_sums=np.zeros(2)
    ),
    "gf": lambda record: record.fields.update(_loss="log", _sample_weights=np.empty(0)),
    "online": lambda record: record.fields.update(_is_regression=False),
    "river": lambda record: record.fields.update(_loss="log"),
    "sea": lambda record: record.fields.update(_loss="log"),
}
