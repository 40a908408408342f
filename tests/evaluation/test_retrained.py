from dataclasses import replace
from unittest.mock import patch

import lightgbm
import numpy as np
import pandas as pd
import pytest

from tests.support.samples import make_drifting_stream
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation import retrained_baseline
from tuner.evaluation.open_problem import open_problem


def opened(rows, model, **options):
    problem = open_problem(rows, [ModelSpec(model)], **options)
    return problem, problem.build_dataset(problem.get_encoding("none"))


@pytest.mark.parametrize(
    ("model", "delay", "counts"), [("gf-nb", 30, range(70, 120, 5)), ("nb", 0, [100])]
)
def test_refits_respect_label_delay(model, delay, counts):
    problem, data = opened(make_drifting_stream(150), model, label_delay=delay)
    with patch.object(lightgbm, "train", wraps=lightgbm.train) as train:
        retrained_baseline.run_retrained_baseline(data, problem.held_out)
    labels = [call.args[1].get_label() for call in train.call_args_list[-len(counts) :]]
    assert [sorted(y) for y in labels] == [sorted(data.y[:count]) for count in counts]


def test_learns_a_high_cardinality_column():
    shops = np.random.default_rng(0).integers(150, size=12_000)
    table = pd.DataFrame({"shop": [f"shop{i}" for i in shops], "sales": shops * 37 % 101 + 0.5})
    problem, data = opened(table, "gf-boost")
    trace = retrained_baseline.run_retrained_baseline(data, problem.held_out)
    assert problem.compute_score(trace, problem.held_out) < 0.3 * table.sales.std()


def test_handles_single_and_unseen_classes():
    problem, data = opened(make_drifting_stream(30), "gf-nb")
    y = np.repeat([0, 1], [28, 2]).astype(np.int32)
    trace = retrained_baseline.run_retrained_baseline(replace(data, y=y), problem.held_out)
    assert trace.predictions[20:].tolist() == [0] * 10


def test_fitting_time_is_bounded():
    large = retrained_baseline._plan_fits(
        range(600_000, 900_000), width=50, n_classes=2, is_ordered=True
    )
    assert large.n_fits > 1
    assert retrained_baseline.MIN_ROW_COUNT <= large.window < 600_000
    assert (
        retrained_baseline._plan_fits(range(600, 900), width=5000, n_classes=100, is_ordered=True)
        is None
    )
