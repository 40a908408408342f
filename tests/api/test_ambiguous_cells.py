"""A logged row is learned as it was parsed when predicted, whatever else the log holds."""

from copy import deepcopy

import pytest
from numpy.testing import assert_array_equal

import tuner
from tests.support.orders import make_orders

ORDERS = make_orders(400, 10).drop(columns=["note", "merchant"])
FIRST, REST = ORDERS[:300], ORDERS[300:]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """By the decimal mark of the training file."""
    path, models = tmp_path_factory.mktemp("training") / "orders.csv", {}
    for mark in ".,":
        FIRST.to_csv(path, sep=";", decimal=mark, index=False)
        models[mark] = tuner.run(path, "online-linear", id="order_id").estimator()
    return models


@pytest.mark.parametrize(
    ("mark", "column", "files"),
    [
        # Each file has its cells, their values and the option `decimal`.
        (".", "total", [(["1.250"], [1.25], None), (["12,5"] * 12, [12.5] * 12, None)]),
        (".", "total", [(["1.234", "7"], [1.234, 7], None), (["2,5"], [2.5], ",")]),
        (".", "total", [(["1.234"], [1234], ","), (["1,234"], [1.234], ",")]),
        (",", "total", [(["1,234", "2,5"], [1.234, 2.5], None), (["7"], [7], None)]),
        (",", "total", [(["1.234"], [1.234], "."), (["1.234"], [1234], None)]),
        (
            ".",
            "joined",
            [
                (["01/02/2025", "13/02/2025"] * 20, ["2025-02-01", "2025-02-13"] * 20, None),
                (
                    ["01/02/2025 10:30", "02/13/2025"] * 20,
                    ["2025-01-02 10:30", "2025-02-13"] * 20,
                    None,
                ),
            ],
        ),
    ],
)
def test_logged_rows_are_learned_as_predicted(models, tmp_path, mark, column, files):
    model, expected = deepcopy(models[mark]), deepcopy(models[mark])
    log, path, all_values = f"sqlite:///{tmp_path}/log.db", tmp_path / "rows.csv", []
    for cells, values, decimal in files:
        rows = REST[len(all_values) :][: len(cells)].drop(columns="returned")
        rows.assign(**{column: cells}).to_csv(path, sep=";", index=False)
        scored = tuner.predict(model, path, log=log, decimal=decimal)
        assert_array_equal(scored, tuner.predict(model, rows.assign(**{column: values})))
        all_values += values
    rows = REST[: len(all_values)].assign(**{column: all_values})
    assert tuner.learn(model, rows[["order_id", "returned"]], log=log).rows == len(rows)
    tuner.learn(expected, rows)
    assert_array_equal(model.predict_proba(FIRST), expected.predict_proba(FIRST))
