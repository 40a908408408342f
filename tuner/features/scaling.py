"""Filling in and scaling numeric columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats
from tuner.core.errors import InputError, make_unknown_name_error
from tuner.datasets.schema.precision import MAX_FLOAT32, is_finite, needs_float64, validate_range

Scale = Literal["none", "standard", "minmax", "pca"]
SCALES: tuple[Scale, ...] = get_args(Scale)
# Numbers with NaN for gaps, column by column: a list of arrays, or a matrix transposed.
type NumericColumns = "list[NDArray[Any]] | NDArray[Any]"

PCA_VARIANCE = 0.95
MAX_PCA_COLUMNS = 2_000

# Scaled values saturate here, so that their squares stay far inside float32.
_BOUNDS = {
    "none": (-MAX_FLOAT32, MAX_FLOAT32),
    "standard": (-1e6, 1e6),
    "minmax": (0.0, 1.0),
    "pca": (-(2.0**10), 2.0**10),
}
# PCA multiplies integers: inputs of 10 + 16 bits by unit vectors of 20 bits. Every partial sum
# then fits float64's 53 bits exactly, so no batch size, thread count or BLAS changes a result.
_INPUT_STEPS = 2.0**16
_COMPONENT_STEPS = 2.0**20

# A constant that changes by 1 is as surprising as a value this many deviations out.
_FLAT_STEP = 3.0

_CELLS_AT_ONCE = 2**18
_ROWS_TO_SPOT_OUTLIERS = 20
_WILD_DISTANCE = 10  # In widths of the range that holds 98% of the values.


@dataclass(frozen=True)
class Scaling:
    """Maps x, or `fill` where x is missing, to (x − `centre`) / `spread`, and then projects it.

    An empty `fill` stands for zeros. Values are rounded to float32 first, so that it makes no
    difference whether a reader had stored them so; only the `precise` columns are spared.
    A `flat` column has shown no spread to scale by, so whatever it does later is compressed.
    """

    scale: Scale
    n_columns: int
    fill: tuple[float, ...] = ()
    centre: tuple[float, ...] = ()
    spread: tuple[float, ...] = ()
    precise: tuple[int, ...] = ()
    components: tuple[tuple[int, ...], ...] = ()
    flat: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        n_scaled = 0 if self.scale == "none" else self.n_columns
        rules = {
            "n_columns must not be negative": self.n_columns >= 0,
            "fill needs a float32 value a column": len(self.fill) in (0, self.n_columns)
            and all(abs(value) <= MAX_FLOAT32 for value in self.fill),
            "centre needs a value for each scaled column": len(self.centre) == n_scaled,
            "spread needs a positive value for each scaled column": len(self.spread) == n_scaled
            and all(value > 0 for value in self.spread),
            "precise and flat must hold column numbers": all(
                0 <= i < self.n_columns for i in self.precise + self.flat
            ),
            "only pca has components, each with a weight a column": bool(self.components)
            == (self.scale == "pca" and self.n_columns > 0)
            and all(len(weights) == self.n_columns for weights in self.components),
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)

    @classmethod
    def fit(
        cls, columns: NumericColumns, scale: Scale, warm_up_end: int, open_ended: bool = True
    ) -> Scaling:
        """Fit on the warm-up rows; later ones only stand in where a column is flat or empty.

        Unless the data is `open_ended`, a column that is flat throughout will stay so.
        """
        if scale not in SCALES:
            raise make_unknown_name_error("scale", str(scale), SCALES)
        if not len(columns):
            return cls(scale, 0)
        if scale == "pca" and len(columns) > MAX_PCA_COLUMNS:
            raise InputError(
                f"scale=pca takes up to {MAX_PCA_COLUMNS:,} numeric columns, and the data has "
                f"{len(columns):,}. Use scale=standard."
            )
        precise = tuple(i for i, column in enumerate(columns) if needs_float64(column))
        fill, centre, spread = zip(
            *(
                _measure(column if i in precise else column.astype(np.float32), scale, warm_up_end)
                for i, column in enumerate(columns)
            ),
            strict=True,
        )
        if scale == "none":
            return cls(scale, len(columns), fill)
        flat = tuple(i for i, width in enumerate(spread) if open_ended and not width)
        spread = tuple(width or 1.0 for width in spread)
        if scale == "minmax":
            return cls(scale, len(columns), fill, centre, spread, precise, flat=flat)
        standard = cls("standard", len(columns), fill, centre, spread, precise, flat=flat)
        if scale == "standard":
            return standard
        components = _fit_principal_components(standard, columns, warm_up_end)
        return replace(standard, scale="pca", components=components)

    @property
    def width(self) -> int:
        """The number of columns that come out."""
        return len(self.components) or self.n_columns

    def transform(
        self, rows: NDArray[Any], names: Sequence[str] = (), first_row: int = 0
    ) -> Floats:
        """Return the rows filled in and scaled. `names` and `first_row` place a bad cell."""
        fill, centre, spread, low, high, projection = self._arrays
        has_gaps = not is_finite(rows)
        if has_gaps:
            validate_range(rows, names, first_row)
        values = rows.astype(np.float32).astype(np.float64)
        if self.precise:
            values[:, self.precise] = rows[:, self.precise]
        if has_gaps:
            np.copyto(values, fill, where=np.isnan(values))
        if self.centre:
            values -= centre
            values /= spread
            if self.flat:
                values[:, self.flat] = _compress_changes(values[:, self.flat], self.scale)
            np.minimum(np.maximum(values, low, out=values), high, out=values)
        if self.components:
            return np.rint(values * _INPUT_STEPS) @ projection + 0.0  # Adding 0 turns −0 into 0.
        return values

    @cached_property
    def _arrays(self) -> tuple[Floats, ...]:
        """The constants of `transform`, in shapes that need no broadcasting for a single row."""
        projection = np.array(self.components, np.float64).T / (_INPUT_STEPS * _COMPONENT_STEPS)
        constants = self.fill or 0.0, [self.centre], [self.spread], *_BOUNDS[self.scale]
        return *map(np.array, constants), projection


def iter_row_blocks(columns: NumericColumns, n_rows: int) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield (first row, rows) in blocks, so that float64 copies stay small."""
    step = max(1, _CELLS_AT_ONCE // max(1, len(columns)))
    for start in range(0, n_rows if len(columns) else 0, step):
        rows = slice(start, min(start + step, n_rows))
        if isinstance(columns, np.ndarray):
            yield start, columns.T[rows]
        else:
            yield start, np.array([column[rows] for column in columns], dtype=np.float64).T


def _compress_changes(changes: Floats, scale: Scale) -> Floats:
    """Keep changes of any size and either sign apart, and within the range of other columns."""
    sizes = np.abs(changes)
    logs = np.copysign(np.minimum(sizes, 1) + np.log(np.maximum(sizes, 1)), changes)
    return (1 + logs / (1 + np.abs(logs))) / 2 if scale == "minmax" else _FLAT_STEP * logs


def _measure(column: NDArray[Any], scale: Scale, warm_up_end: int) -> tuple[float, float, float]:
    """Return a column's fill-in value, centre and spread, which is 0 if it never varies."""
    early = _drop_outliers(column[:warm_up_end])
    varied = early if len(early) and np.ptp(early) > 0 else _drop_outliers(column)
    if not len(varied):
        return 0.0, 0.0, 0.0
    early = early if len(early) else varied
    if scale == "minmax":
        centre, spread = varied.min(), np.ptp(varied)
    else:
        centre, spread = early.mean(), varied.std() if np.ptp(varied) > 0 else np.float64(0)
    return float(np.median(early)), float(centre), float(spread)


def _drop_outliers(column: NDArray[Any]) -> Floats:
    """Return the values without gaps or wild outliers, which would squash all the others."""
    values = np.sort(column[~np.isnan(column)]).astype(np.float64)
    if len(values) < _ROWS_TO_SPOT_OUTLIERS:
        return values
    tail = max(1, len(values) // 100)
    low, high = values[tail], values[-1 - tail]
    margin = _WILD_DISTANCE * (high - low)
    return values[(values >= low - margin) & (values <= high + margin)] if margin else values


def _fit_principal_components(
    standard: Scaling, columns: NumericColumns, warm_up_end: int
) -> tuple[tuple[int, ...], ...]:
    """Return the fewest directions that hold `PCA_VARIANCE` of the standardised warm-up rows.

    Each flat column passes through beside them.
    """
    products = np.zeros((len(columns), len(columns)))
    for _, rows in iter_row_blocks(columns, warm_up_end):
        values = standard.transform(rows).clip(*_BOUNDS["pca"])
        products += values.T @ values
    # Correlations, so that an outlier cannot make its column outweigh the rest.
    lengths = np.sqrt(products.diagonal())
    flat = lengths < 1e-6
    lengths[flat] = np.inf
    correlations = products / np.outer(lengths, lengths)
    # A column that starts to vary only after the warm-up keeps a direction of its own.
    for i in np.flatnonzero(flat):
        correlations[i, i] = np.fmax.reduce(columns[i]) > np.fmin.reduce(columns[i])

    variances, directions = np.linalg.eigh(correlations)
    variances, directions = variances[::-1], directions.T[::-1]
    kept = directions[: 1 + np.argmax(variances.cumsum() >= PCA_VARIANCE * variances.sum())]
    signs = np.sign(kept[np.arange(len(kept)), np.abs(kept).argmax(axis=1)])
    kept = kept * signs[:, np.newaxis]
    if standard.flat:
        unit_vectors = np.eye(len(columns))[list(standard.flat)]
        kept = np.vstack([kept, unit_vectors]) if variances.any() else unit_vectors
    steps = np.rint(kept * _COMPONENT_STEPS).astype(int)
    return tuple(map(tuple, steps.tolist()))
