import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from tuner.core.errors import InputError
from tuner.features.scaling import SCALES, Scaling

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4)) @ RNG.normal(size=(4, 12)) + RNG.normal(5, 0.3, (600, 12))


def scale_rows(rows, scale, warm_up_end=100):
    return Scaling.fit(rows.T, scale, warm_up_end).transform(rows)


@pytest.mark.parametrize(
    ("scale", "twin"), [("standard", StandardScaler()), ("minmax", MinMaxScaler(clip=True))]
)
def test_scaling_matches_scikit_learn_on_the_warm_up(scale, twin):
    assert_allclose(scale_rows(X, scale), twin.fit(X[:100]).transform(X), atol=1e-5)


def test_pca_matches_scikit_learn_up_to_signs():
    standard = StandardScaler().fit(X[:100]).transform(X)
    expected = PCA(0.95).fit(standard[:100]).transform(standard)
    assert expected.shape[1] < X.shape[1]
    assert_allclose(np.abs(scale_rows(X, "pca")), np.abs(expected), atol=1e-3)


def test_imputes_warm_up_median_or_later_median():
    rows = np.array([[1, np.nan], [2, np.nan], [9, np.nan], [np.nan, 4], [50, 6]])
    assert_array_equal(scale_rows(rows, "none", 3), [[1, 5], [2, 5], [9, 5], [2, 4], [50, 6]])


def test_initially_constant_column_uses_later_spread():
    rows = X.copy()
    rows[:100, 0] = 0.1
    assert scale_rows(rows, "standard")[:, 0].std() == pytest.approx(1)
    assert np.ptp(scale_rows(rows, "minmax")[:, 0]) == pytest.approx(1)
    projected = scale_rows(rows, "pca")
    assert max(abs(np.corrcoef(rows[:, 0], column)[0, 1]) for column in projected.T) > 0.999


@pytest.mark.parametrize("scale", SCALES)
def test_extreme_outlier_is_finite_and_does_not_affect_scale(scale):
    rows = X / 1e6
    wild = rows.copy()
    wild[50, 0] = 3e38
    result = scale_rows(wild, scale)
    assert np.isfinite(result.astype(np.float32)).all()
    assert result[51:].var(axis=0).sum() == pytest.approx(
        scale_rows(rows, scale)[51:].var(axis=0).sum(), rel=0.1
    )
    if scale != "pca":
        assert result[51:, 0].std() == pytest.approx(
            scale_rows(rows, scale)[51:, 0].std(), rel=0.05
        )


def test_preserves_small_differences_at_large_offset():
    assert_allclose(scale_rows(X + 1e9, "standard"), scale_rows(X, "standard"), atol=1e-5)


def test_rejects_unknown_scale():
    with pytest.raises(InputError, match="Did you mean 'standard'"):
        scale_rows(X, "standart")
