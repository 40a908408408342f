"""Values that first appear after the search rows are still learned."""

import numpy as np
import pandas as pd
import pytest

import tuner
from tuner.datasets.source import open_stream
from tuner.features.encoding import Encoding

N, LATE = 1200, slice(800, None)
RNG = np.random.default_rng(0)
Y, NOISE = RNG.integers(0, 2, N), RNG.random(N)


def score_late_rows(stream, scale, learner):
    """Return the accuracy on the last rows, after learning the other late ones."""
    model = learner(encoding=Encoding.from_stream(stream, scale)).fit(
        stream.X[800:1100], Y[800:1100]
    )
    return (model.predict(stream.X[1100:]) == Y[1100:]).mean()


def append_late_values(early, late):
    return pd.Series([early] * 800 + list(late[LATE]), dtype=object)


@pytest.mark.parametrize("scale", ["none", "standard", "minmax", "pca"])
@pytest.mark.parametrize(
    "cells",
    [
        append_late_values(0, Y),
        append_late_values(5, 5 - 900 * Y - NOISE),
        append_late_values(None, 0.5 + Y + NOISE / 5),
        append_late_values(None, np.where(Y, "red", "blue")),
        append_late_values(0, np.where(Y, "red", "blue")),
        append_late_values("none", 2 * Y + NOISE),
        append_late_values(1, np.where(Y, 1, None)),
        append_late_values(False, Y == 1),
    ],
)
def test_learns_initially_constant_column(cells, scale):
    stream = open_stream(pd.DataFrame({"c": cells, "n": NOISE, "y": Y}))
    assert score_late_rows(stream, scale, tuner.NaiveBayes) > 0.95


@pytest.mark.parametrize("scale", ["minmax", "pca"])
def test_learns_initially_constant_array_column(scale):
    stream = open_stream((np.c_[NOISE, append_late_values(0, -Y).astype(float)], Y))
    assert score_late_rows(stream, scale, tuner.NaiveBayes) == 1


@pytest.mark.parametrize("learner", ["NaiveBayes", "Tree", "Linear"])
def test_learns_24_unseen_categories(learner):
    kinds = np.where(np.arange(N) < 800, Y, 2 + 2 * RNG.integers(0, 12, N) + Y)
    stream = open_stream(pd.DataFrame({"c": [f"plan{k}" for k in kinds], "y": Y}))
    assert len(np.unique(Encoding.from_stream(stream, "none").transform(stream.X), axis=0)) == 26
    assert score_late_rows(stream, "standard", getattr(tuner, learner)) > 0.85


def test_builtin_streams_have_no_spare_columns():
    assert Encoding.from_stream(open_stream("stagger", rows=300), "standard").width == 9
    assert Encoding.from_stream(open_stream("mnist-abrupt", rows=300), "minmax").scaling.flat == ()


@pytest.mark.parametrize("name", ["late_category", "late_column"])
def test_files_with_late_values(shared_data, name):
    assert tuner.run(shared_data / "faults" / f"{name}.csv", "gf-nb").held_out > 0.85
