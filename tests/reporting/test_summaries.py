from contextlib import nullcontext
from dataclasses import replace

import pytest

import tuner
from tests.support.simulated import SimulatedPool, make_fake_outcome, optimize_simulated
from tuner.reporting.summaries import build_result_tables
from tuner.reporting.tables import to_text
from tuner.search.results import StudyResult

STUDY = StudyResult(
    name="sales.gf-nb",
    model="gf-nb",
    metric="accuracy",
    complete=120,
    pruned=40,
    failed=0,
    best_value=0.92,
    best_params={"window": 50, "scale": "none"},
    best_trial=7,
    best_seconds=0.5,
    default_value=0.9,
    default_params={"window": 1000, "scale": "none"},
    searched=["window"],
    held_out=0.9,
)


def render_screen(*studies):
    return "".join(to_text(table, width=80) for table in build_result_tables(studies))


def render_one_line(**changes):
    return " ".join(render_screen(replace(STUDY, **changes)).split())


@pytest.mark.parametrize(("metric", "winner"), [("accuracy", "m11"), ("log-loss", "m0")])
def test_twelve_models_fit_one_screen_winner_first(metric, winner):
    baselines = {"majority class": 0.5, "last label": 0.6, "retrained boosting": 0.7}
    common = replace(STUDY, metric=metric, baselines=baselines)
    lines = render_screen(
        *(replace(common, model=f"m{n}", best_value=0.8 + n / 99) for n in range(12))
    )
    lines = lines.splitlines()
    assert lines[0] == f"Winner: {winner}, by {metric}"
    assert lines[3].split()[0] == winner
    assert len(lines) <= 23


def test_short_table_includes_winner_parameters():
    assert render_one_line().startswith("Winner: gf-nb, with window=50 ")


def test_deduplicates_shared_error():
    slow = [replace(STUDY, model=name, error="No trial finished in time.") for name in "abc"]
    assert render_screen(*slow).endswith("never saw.\na, b, c: No trial finished in time.\n")


def test_final_output_fits_screen_and_suggests_show(cli, rows_file, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    pool = SimulatedPool(make_fake_outcome(lambda _: 0.1))
    monkeypatch.setattr("tuner.api.optimize.open_ray_pool", lambda *_: nullcontext(pool))
    models = [f"{a}-{b}" for a in ("sea", "dwm", "gf") for b in ("nb", "svm", "tree", "knn")]
    options = [word for model in models for word in ("--model", model)]
    lines = cli("optimize", rows_file, *options, "--trials", 2).out.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert {line.split()[0] for line in lines} >= {*models, "majority", "last"}
    shown = cli(*lines[-1].partition(": tuner ")[2].split()).out
    assert f"{lines[0].split(',')[0]}, with " in shown
    assert "tuner export rows." in shown


def test_show_breaks_ties_as_search_does(sqlite, rows_file):
    pool = SimulatedPool(make_fake_outcome(lambda _: 0.1, score=lambda _: 0.9))
    result = optimize_simulated(rows_file, ["sea-nb", "gf-nb"], pool, trials=1, storage=sqlite)
    assert str(result).startswith("Winner: sea-nb")
    assert tuner.show("rows", storage=sqlite).to_dict()["name"] == result.best.name == "rows.sea-nb"


def test_reports_defaults_that_win_on_held_out_rows():
    notes = [render_one_line(held_out_defaults=score) for score in (None, 0.8, 0.9, 0.91)]
    assert ["defaults win" in note for note in notes] == [False, False, False, True]
    assert "defaults win" in render_one_line(metric="brier", held_out_defaults=0.8)


def test_baselines_win_tie_or_lose():
    assert "A naive baseline wins" in render_one_line(baselines={"last label": 0.95})
    assert "baseline wins" not in render_one_line(baselines={"last label": 0.95}, metric="log-loss")
    assert render_one_line(baselines={"last label": 0.9}).endswith(
        "ties with last label on the held-out rows."
    )
    boosted = render_one_line(baselines={"last label": 0.5, "retrained boosting": 0.95})
    assert "A baseline wins: on the held-out rows, retrained boosting" in boosted
    assert "naive" not in boosted


def test_best_score_of_0_has_no_winner():
    assert render_one_line(metric="f-measure", best_value=0.0).startswith("No winner")
    assert render_one_line(metric="brier", best_value=0.0).startswith("Winner")


def test_notes_label_lags_need_undelayed_labels():
    blend = {"members": [{"model": "gf-nb", "label_lags": 1}] * 2}
    choices = [{"label_lags": 0}, {"label_lags": 2}, blend]
    assert ["promptly" in render_one_line(best_params=params) for params in choices] == [
        False,
        True,
        True,
    ]
    assert "members=gf-nb×2" in render_one_line(best_params=blend)
