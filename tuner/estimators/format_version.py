"""Reading what earlier versions stored."""

from typing import Any

from tuner.core.errors import InputError

# Of exports, studies and saved models alike.
FORMAT_VERSION = 3
# How format 1's models trained, before there was a parameter for it.
_FORMAT_1_PARAMS: dict[str, dict[str, Any]] = {
    "srbm": {"cg_batch": 0},
    "gf-mlp": {"warm_epochs": 0},
    **{name: {"grower": "scikit-learn"} for name in ("tree", "sea-tree", "dwm-tree", "gf-tree")},
}
# How models trained up to format 2. These parameters' defaults now depend on the data.
_FORMAT_2_PARAMS: dict[str, dict[str, Any]] = {
    "gf-boost": {"colsample_bytree": 1.0, "validation_fraction": 0.0, "refit_interval": 0},
    "blend": {"shrinkage": 1.0},
}


def validate_format_version(value: object, subject: str) -> None:
    if value not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{subject} has format version {value!r}, and this tuner reads up to {FORMAT_VERSION}. "
            "A newer tuner wrote it: upgrade drift-tuner."
        )


def upgrade_params(model: str, params: dict[str, Any], version: int) -> dict[str, Any]:
    """Return an export's parameters, with those whose default for its data has since changed."""
    params = _FORMAT_2_PARAMS.get(model, {}) | params if version <= 2 else params
    return _FORMAT_1_PARAMS.get(model, {}) | params if version == 1 else params


def upgrade_study(attributes: dict[str, Any], version: int) -> dict[str, Any]:
    """Return a study's user attributes as the current format has them."""
    if version == 1:  # It kept the source's row order, regardless of timestamps.
        return {"time": "none"} | attributes
    return attributes
