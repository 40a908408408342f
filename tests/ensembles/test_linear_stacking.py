import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tuner.core.arrays import NO_PREDICTION, as_read_only, iter_slices
from tuner.core.stages import EventBatch
from tuner.ensembles.linear_stacking import LinearStacker, build_stacker_inputs

N_ROWS = 3000
RNG = np.random.default_rng(0)
Y = RNG.normal(size=N_ROWS)
NOISE = RNG.normal(size=(N_ROWS, 3))


def run_stacker(values, y=Y, weights=None, chunk_size=N_ROWS, **options):
    stacker, outputs = LinearStacker(values.shape[1], **options), []
    for rows in iter_slices(len(y), chunk_size):
        X, targets = as_read_only(np.float32(values[rows])), as_read_only(np.float32(y[rows]))
        chunk_weights = None if weights is None else weights[rows]
        events = EventBatch(X, targets, X, as_read_only(np.arange(len(X))), None, chunk_weights)
        outputs.append(stacker.predict_and_update(events, 1)[:, 0])
    return np.concatenate(outputs)


def compute_rmse(errors):
    return np.sqrt(np.mean(errors**2))


def test_starts_from_the_mean_of_members_with_a_prediction():
    scores = np.array([[1.0, 1.0, 0.0], [4.0, 0.0, 0.0]])[:, :, None]
    classes = np.array([[0, 0, NO_PREDICTION], [0, NO_PREDICTION, NO_PREDICTION]])
    predictions = run_stacker(build_stacker_inputs(scores, classes), Y[:3], np.zeros(3))
    assert_array_equal(predictions, [2.5, 1.0, np.nan])


def test_converges_to_weighted_least_squares():
    is_heavy = np.arange(N_ROWS) % 2
    values = Y[:, None] + NOISE * [0.3, 0.6, 1.0] + 0.5 * is_heavy[:, None]
    weights, design = 0.1 + 1.8 * is_heavy, np.column_stack([values, np.ones(N_ROWS)])
    solution = np.linalg.lstsq(design * weights[:, None] ** 0.5, Y * weights**0.5)[0]
    predictions = run_stacker(values, weights=weights, adaptation=0.0)
    assert_allclose(predictions[-200:], (design @ solution)[-200:], atol=0.06)


def test_tracks_the_currently_accurate_member():
    scales = np.where(np.arange(N_ROWS)[:, None] < 1500, [0.1, 1.0], [1.0, 0.1])
    errors = run_stacker(Y[:, None] + NOISE[:, :2] * scales, adaptation=1e-4) - Y
    assert max(compute_rmse(errors[100:1500]), compute_rmse(errors[2000:])) < 0.12


def test_corrects_the_bias_of_one_member():
    values = Y[:, None] + 0.1 * NOISE[:, :1] + (np.arange(N_ROWS)[:, None] > 1000)
    assert compute_rmse((run_stacker(values, adaptation=1e-4) - Y)[1500:]) < 0.11


def test_outliers_and_missing_members_do_not_affect_other_rows():
    values, y = Y[:, None] + 0.1 * NOISE, Y.copy()
    y[100::97], values[50::31, 0], values[::31, 1], values[7] = 1e9, 1e20, np.nan, np.nan
    assert compute_rmse((run_stacker(values, y) - Y)[500:]) < 0.07


@pytest.mark.parametrize(("loss", "expected"), [("squared", 1.0), ("absolute", np.log(2))])
def test_estimates_the_mean_or_the_median(loss, expected):
    y = np.random.default_rng(0).exponential(size=N_ROWS)
    assert run_stacker(np.zeros((N_ROWS, 1)), y, loss=loss)[-1] == pytest.approx(expected, abs=0.09)


def test_chunk_size_and_rows_of_weight_zero_have_no_effect():
    values, weights = Y[:, None] + NOISE, np.float64(np.arange(N_ROWS) % 3 > 0)
    expected = run_stacker(values[weights > 0], Y[weights > 0])
    assert_array_equal(run_stacker(values, Y, weights, chunk_size=47)[weights > 0], expected)
