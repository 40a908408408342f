import csv
import io
import json

import numpy as np
import pytest

from tuner.core.errors import InputError
from tuner.evaluation.comparison.ranking import compare_replicates
from tuner.evaluation.comparison.runs import RunMetrics
from tuner.reporting.comparison import render_comparison


@pytest.fixture
def comparison():
    def make_run(errors):
        predicted = np.repeat([0, 1, 0], [500, errors, 500 - errors])
        measured = RunMetrics.from_predictions(np.zeros(1000, int), predicted, "ab", seconds=1.5)
        return RunMetrics.from_metrics(measured, predicted == 0, [500])

    runs = {"slow": [make_run(500)] * 3, "quick": [make_run(90), make_run(100), make_run(110)]}
    return compare_replicates(runs, "accuracy")


@pytest.mark.parametrize("format", ["table", "markdown", "latex"])
def test_tables_give_means_intervals_cost_test_and_verdict(comparison, format):
    text = render_comparison(comparison, format)
    for words in ["0.9000", "0.8752 to 0.9248", "1.50", "paired t-test", "quick has better"]:
        assert words in text


def test_json(comparison):
    quick, slow = json.loads(render_comparison(comparison, "json"))["standings"]
    assert quick["scores"] == [0.91, 0.9, 0.89]
    assert slow["recoveries"] == [{"drop": 1, "rows": 500, "unrecovered_runs": 3}]
    assert slow["interval"] is None


def test_csv_is_one_row_a_contender(comparison):
    quick, slow = csv.DictReader(io.StringIO(render_comparison(comparison, "csv")))
    assert float(quick["change 1 rows"]) == 100
    assert float(slow["p against quick"]) == comparison.pairs[0].adjusted_p_value


def test_unknown_format(comparison):
    with pytest.raises(InputError, match="Did you mean 'json'"):
        render_comparison(comparison, "jsn")
