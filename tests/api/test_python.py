"""`run`, `compare`, `export` and `report` as functions, and their results."""

import sys
import tomllib
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.naive_bayes import GaussianNB

import tuner
from tests.support import simulated
from tests.support.samples import make_drifting_stream
from tuner.cli import options
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec
from tuner.estimators.protocol import EvaluationProtocol
from tuner.io.selection import Selection
from tuner.search.callback import Callback
from tuner.storage.code_digest import compute_code_digest

X, Y = ROWS = make_drifting_stream(300)


def make_imbalanced_data(n_rows=400, positive_fraction=0.1):
    rng = np.random.default_rng(0)
    y = rng.random(n_rows) < positive_fraction
    return rng.normal(2.0 * y[:, None], size=(n_rows, 2)), np.where(y, "fraud", "fine")


def test_exposes_all_reading_and_scoring_options():
    rules = {field.name for kind in (Selection, EvaluationProtocol) for field in fields(kind)}
    assert rules | {"seed"} == options.READING_OPTIONS.keys() | options.SCORING_OPTIONS.keys()


def test_run_result_matches_cli_output(cli, rows_file):
    printed = cli("run", rows_file, "--model", "gf-nb", "--set", "window=50", "--json").json
    result = tuner.run(rows_file, "gf-nb", set={"window": 50})
    assert result.to_dict() == printed | {"seconds": result.seconds}
    assert result.to_frame().held_out.tolist() == [printed["held_out"]]
    assert "<caption>Confusion matrix</caption>" in result._repr_html_()


@pytest.mark.parametrize("model", ["gf-nb", "nb"])
@pytest.mark.parametrize(
    ("metric", "twin"),
    [
        ("roc-auc", metrics.roc_auc_score),
        ("average-precision", metrics.average_precision_score),
        ("log-loss", metrics.log_loss),
        ("brier", metrics.brier_score_loss),
    ],
)
def test_run_probability_metrics_match_scikit_learn(model, metric, twin):
    X, y = make_imbalanced_data(300)
    result = tuner.run((X, y), model, metric=metric)
    y_true = y[200:] == "fraud"
    assert result.held_out == pytest.approx(twin(y_true, result.probabilities["fraud"][200:]))
    base_rate = np.full(100, np.mean(y[:200] == "fraud"))
    assert result.baselines["majority class"] == pytest.approx(twin(y_true, base_rate), abs=0.01)
    assert "baseline wins" not in str(result)


def test_rows_before_first_label_arrival_are_not_scored():
    result = tuner.run(ROWS, "gf-nb", label_delay=80, set={"batch_size": 5})
    is_correct = result.predictions == Y
    assert set(result.predictions[:85]) == {None}
    assert (result.rows, result.correct) == (220, is_correct.sum())
    assert result.searched == pytest.approx(is_correct[80:200].mean())


def test_stationary_model_is_saved_trained_on_all_rows(tmp_path):
    y = np.where(np.arange(300) < 250, Y, 2)
    tuner.run((X + (y == 2)[:, None], y), "nb", save=tmp_path / "model")
    assert tuner.load(tmp_path / "model").predict(X[-5:] + 1).tolist() == [2] * 5


def test_accepts_class_first_seen_after_timing_probe(monkeypatch):
    monkeypatch.setattr("tuner.api.run.LONG_RUN_SECONDS", 0)
    monkeypatch.setattr("tuner.api.run.PROBE_ROWS", 100)
    assert tuner.run((X, np.where(np.arange(300) < 120, 0, Y)), "gf-nb").rows == 300
    assert len(tuner.run("stagger", "gf-nb", rows=3, replicates=9, positive=0).scores) == 9


def test_threshold_keeps_its_class_when_positive_changes(tmp_path):
    config = tmp_path / "best.toml"
    config.write_text('model = "gf-nb"\npositive = "fraud"\n[params]\nthreshold = 0.2')
    actual, other = (
        tuner.run(make_imbalanced_data(), config=config, positive=label) for label in (None, "fine")
    )
    assert actual.predictions.tolist() == other.predictions.tolist()
    assert actual.measures["recall"] != other.measures["recall"]


@pytest.mark.parametrize(("model", "delay"), [("gf-nb", "5h"), ("dwm-nb", 7), ("nb", 0)])
def test_unlabeled_rows_are_predicted_in_file_order_and_not_scored(model, delay):
    hours = pd.date_range("2024-01-01", periods=300, freq="h")
    table = pd.DataFrame({"at": hours, "x": np.arange(300) % 7, "label": "low"})
    table.loc[table.x > 3, "label"] = "high"
    is_blank = (table.index % 10 == 9) | (table.index > 280)
    newest_first = table.assign(label=table.label.mask(is_blank))[::-1]
    result = tuner.run(newest_first, model, label_delay=delay)
    alone = tuner.run(table[~is_blank], model, label_delay=delay)
    assert (result.rows, result.measures) == (alone.rows, alone.measures)
    assert result.predictions[::-1][~is_blank].tolist() == alone.predictions.tolist()
    assert result.predictions[:100].tolist() == table.label[::-1][:100].tolist()
    assert result.probabilities[:100].idxmax(axis=1).tolist() == result.predictions[:100].tolist()
    assert "2024-01-12 16:00)" in " ".join(str(result).split())


def test_only_stream_models_reject_unordered_dates():
    days = np.random.default_rng(0).permutation(pd.date_range("2024-01-01", periods=300))
    table = pd.DataFrame({"day": days, "x": X[:, 0], "label": Y})
    with pytest.raises(tuner.InputError, match="time='none'"):
        tuner.run(table, "gf-nb")
    assert tuner.run(table, "gf-nb", time="none").rows == 300
    assert tuner.run(table, "nb").held_out is not None


def test_escapes_spreadsheet_formulas_in_predictions(tmp_path):
    tuner.run((X, np.array(["=1+1", "-2"])[Y]), "gf-nb", predictions=tmp_path / "labels.csv")
    assert set((tmp_path / "labels.csv").read_text().splitlines()) == {"", "'=1+1", "-2"}


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("optimize", {"model": GaussianNB()}, "model is of type GaussianNB"),
        ("optimize", {"model": [3]}, "model is of type int"),
        ("optimize", {"metric": len}, r"must take \(y_true, y_pred\)"),
        ("optimize", {"space": [1]}, "space is of type list"),
        ("optimize", {"model": "sea-nb", "space": {"ems": {"low": 0}}}, "Cannot search ems"),
        ("optimize", {"set": ["ems=5"]}, "set is of type list"),
        ("optimize", {"storage": 5}, "storage is of type int"),
        ("optimize", {"study": 5}, "study is of type int"),
        ("optimize", {"sampler": object()}, "Unknown sampler"),
        ("optimize", {"targte": "y"}, "Did you mean 'target'"),
        ("run", {"model": ["sea-nb"]}, "model is of type list"),
        ("run", {"config": {"model": "nb"}}, "config is of type dict"),
        ("run", {"save": True}, "save is of type bool"),
        ("run", {"replicates": "2"}, "replicates='2'"),
        ("compare", {"contenders": ["nb", GaussianNB()]}, "contender is of type GaussianNB"),
    ],
)
def test_invalid_argument_gives_clear_error(function, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tuner.InputError, match=message):
        getattr(tuner, function)(ROWS, **arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("ray")
def test_searches_and_reports_loss_metric(sqlite, tmp_path):
    table = pd.DataFrame(X).assign(label=Y)
    space = {"window": {"choices": [20, 40, 80]}, "batch_size": 5}
    search_result = simulated.optimize_simulated(
        table, ["gf-nb", "sea-nb"], trials=3, space=space, metric="log-loss", storage=sqlite
    )
    frame = search_result.to_frame()
    assert frame.best_value.is_monotonic_increasing
    assert (
        search_result.to_dict()["best"]
        == frame.name[0]
        == tuner.show("data", storage=sqlite).to_dict()["name"]
    )
    exported = tomllib.loads(tuner.export(search_result))
    assert (exported["score"], exported["metric"]) == (search_result.best_value, "log-loss")
    assert tuner.run(table, config=search_result).held_out == search_result.held_out
    for _ in ("computed", "stored"):
        comparison = tuner.compare(
            table, {"tuned": search_result, "plain": "dwm-nb"}, storage=sqlite
        )
        means = comparison.to_frame().set_index("contender")["mean"]
        assert means.is_monotonic_increasing
        assert means["tuned"] == pytest.approx(search_result.held_out)
    report = tuner.report(search_result, tmp_path / "report.html", data=table)
    assert f"<strong>{search_result.held_out:.4f}</strong>" in report.read_text()


def test_imbalanced_data_defaults_to_average_precision_unless_resumed(sqlite):
    callback, notices = Callback(), []
    # The simulated pool skips the baseline, which has a notice of its own.
    callback.on_notice = lambda text: "baseline" in text or notices.append(text)

    def metric(rows, **options):
        options |= {"trials": 1, "storage": sqlite, "callback": callback}
        return simulated.optimize_simulated(rows, "gf-nb", **options).to_dict()["metric"]

    assert metric(make_imbalanced_data(positive_fraction=0.45), study="common") == "accuracy"
    assert [
        metric(make_imbalanced_data(), study="own", metric=name) for name in ("recall", None)
    ] == ["recall"] * 2
    assert notices == []
    assert metric(make_imbalanced_data()) == "average-precision"
    assert "threshold set for F-measure" in notices[0]


def test_row_limit_applies_to_report_but_not_to_run(rows_file, sqlite, tmp_path):
    search_result = simulated.optimize_simulated(
        rows_file, "gf-nb", trials=1, rows=300, storage=sqlite
    )
    assert tuner.run(rows_file, config=search_result).rows == 600
    text = tuner.report("rows", tmp_path / "report.html", storage=sqlite).read_text()
    assert "Counted over 100 rows" in text
    assert "--rows 300" in text


def test_confirms_replicate_1_on_other_replicates(sqlite):
    stream = tuner.open_stream("stagger", replicate=1, rows=300)
    search_result = simulated.optimize_simulated(
        stream, "gf-nb", trials=1, storage=sqlite, metric="accuracy"
    )
    assert min(search_result.best.held_out_replicates) == 2
    assert tuner.run("stagger", config=search_result, rows=300).score == search_result.best_value


def test_editing_estimator_code_invalidates_stored_runs(tmp_path, monkeypatch):
    source = "from sklearn.naive_bayes import GaussianNB\nclass Own(GaussianNB): ..."
    (tmp_path / "edited_estimator.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    actual = Configuration(ModelSpec.from_name("gf-custom", "edited_estimator.Own"), {})
    digests = [compute_code_digest(actual), compute_code_digest(actual)]
    for name in ("edited_estimator.py", "its_helper.py"):
        (tmp_path / name).write_text(source + "  # Edited.")
        digests.append(compute_code_digest(actual))
    del sys.modules["edited_estimator"]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3
