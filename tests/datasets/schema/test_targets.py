import numpy as np
import pytest

import tuner
from tuner.datasets.schema.targets import infer_task

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("values", "name", "expected"),
    [
        (RANDOM.integers(10, size=2000), "y", "classification"),
        (RANDOM.choice([200, 301, 404, 500], 2000), "status", "classification"),
        (RANDOM.integers(40, size=2000), "productType", "classification"),
        (RANDOM.poisson(RANDOM.gamma(3, 6, 2000)), "y", "regression"),
        (RANDOM.poisson(1, 2000), "order_count", "regression"),
        (RANDOM.normal(70, 8, 2000).round(), "y", "regression"),
        (RANDOM.normal(size=15), "y", "regression"),
    ],
)
def test_infers_task(values, name, expected):
    assert infer_task(values.astype(float), name) == expected


@pytest.mark.parametrize("values", [RANDOM.integers(60, size=2000), RANDOM.poisson(1.5, 2000)])
def test_asks_if_the_task_is_unclear(values):
    X = RANDOM.normal(size=(2000, 1))
    with pytest.raises(tuner.InputError, match="task='regression' or task='classification'"):
        tuner.open_stream((X, values))
    for task in ("regression", "classification"):
        assert tuner.open_stream((X, values), task=task).labels.tolist() == values.tolist()


def test_parses_decimal_commas_and_missing_labels(tmp_path):
    values = RANDOM.normal(size=60).round(2)
    lines = [f"{row % 7};{value}".replace(".", ",") for row, value in enumerate(values)]
    (tmp_path / "t.csv").write_text("\n".join(["x;y", *lines, "3;-1", "4;"]))
    stream = tuner.open_stream(tmp_path / "t.csv")
    assert (stream.y.tolist(), len(stream.unlabeled)) == ([*values, -1], 1)
