import json
from contextlib import nullcontext
from statistics import stdev

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tuner
from tests.evaluation.comparison.test_ranking import make_runs
from tests.support import simulated
from tuner.core.errors import InputError
from tuner.evaluation.comparison.ranking import compare_replicates
from tuner.evaluation.comparison.streams import compare_streams
from tuner.reporting.comparison import FORMATS, render_comparison
from tuner.reporting.plots.ranks import _find_cliques


def rank_scores(scores):
    names = list("abcd")[: len(scores[0])]
    rows = ({name: [score] for name, score in zip(names, row, strict=True)} for row in scores)
    streams = {
        str(i): compare_replicates(make_runs(**row), "accuracy") for i, row in enumerate(rows)
    }
    return compare_streams(streams, names)


def test_ranks_and_tests_match_published_values():
    scores = np.random.default_rng(0).normal([0.5, 0.7, 0.62, 0.68], 0.03, (14, 4))
    result = rank_scores(scores)
    assert [one.name for one in result.standings] == list("bdca")
    assert result.p_value == pytest.approx(stats.friedmanchisquare(*scores.T).pvalue)
    assert result.critical_difference == pytest.approx(1.25, abs=0.005)  # Demšar's own example.
    for pair in result.pairs:
        assert pair.significant == (pair.difference > result.critical_difference)
    assert _find_cliques(result)[0] == (0, 1)
    assert result.verdict.startswith("b ranks better than c and a, but")


def test_two_contenders_and_ties():
    scores = np.random.default_rng(0).normal([0.5, 0.7], 0.03, (7, 2))
    result = rank_scores(scores)
    assert result.p_value == pytest.approx(stats.wilcoxon(*scores.T).pvalue)
    assert result.verdict == "b ranks better than a, at the 5% level."
    tied = rank_scores([[0.5] * 3, [0.7] * 3])
    assert (tied.p_value, [one.mean_rank for one in tied.standings]) == (1, [2, 2, 2])


@pytest.fixture
def pools(monkeypatch):
    started = []

    def start(*_):
        started.append(simulated.SimulatedPool())
        return nullcontext(started[-1])

    monkeypatch.setattr("tuner.api.compare.open_ray_pool", start)
    return started


@pytest.fixture
def files(tmp_path):
    for width, name in enumerate(["first", "second"], 2):
        X = np.random.default_rng(width).normal(size=(300, width))
        table = pd.DataFrame(X).add_prefix("x")
        table.insert(0, f"{name}_label", np.where(X[:, 0] + X[:, 1] > 0, "up", "down"))
        table.assign(y=(X[:, 0] > 0).astype(int)).to_csv(tmp_path / f"{name}.csv", index=False)
    return [str(tmp_path / "first.csv"), str(tmp_path / "second.csv")]


def test_streams_share_one_session_and_resume(pools, files, sqlite, tmp_path):
    forest = {"estimator": "sklearn.tree.ExtraTreeClassifier"}
    spaces = [forest, {"estimator": "sklearn.naive_bayes.GaussianNB"}]
    options = {"seeds": 2, "rows": 1200, "space": spaces, "storage": sqlite}
    streams = [*files, "stagger"]
    result = tuner.compare(streams, "sea-nb", "sea-custom", plot=tmp_path / "ranks.png", **options)
    assert result.contenders == [
        "sea-nb",
        "sea-custom-ExtraTreeClassifier",
        "sea-custom-GaussianNB",
    ]
    assert (tmp_path / "ranks.png").stat().st_size
    alone = [tuner.run(files[1], "sea-custom", space=forest, seed=s).held_out for s in (0, 1)]
    cell = result.get_stream_results(files[1])[1]
    assert (cell.scores, cell.deviation) == (alone, stdev(alone))
    assert cell.mean == pytest.approx(np.mean(alone))
    assert tuner.compare(streams, "sea-nb", "sea-custom", **options) == result
    assert [len(pool.jobs) for pool in pools] == [3 * 3 * 2]
    assert len(result.to_frame()) == 9
    for format in FORMATS:
        assert "Friedman" in render_comparison(result, format)
    assert json.loads(render_comparison(result, "json"))["streams"].keys() == set(streams)
    one = tuner.compare(files[1], "sea-nb", "sea-custom", **options)
    assert "deviation over 2 seeds" in str(one)


def test_tuned_contender_is_best_trial_per_stream(pools, files, sqlite, cli):
    with pytest.raises(InputError, match="tuned=True needs a study of gf-nb"):
        tuner.compare(files, "gf-nb", "sea-nb", tuned=True, storage=sqlite)
    actual = [
        simulated.optimize_simulated(
            path, ["gf-nb", "sea-nb"], target=target, trials=2, storage=sqlite
        )
        for path, target in zip(files, ["first_label", "second_label"], strict=True)
    ]
    streams = ["--stream", files[0], "--stream", files[1], "--storage", sqlite, "--json"]
    result = cli("compare", "gf-nb", "sea-nb", "--tuned", *streams).json
    for path, search in zip(files, actual, strict=True):
        means = {one["name"]: one["mean"] for one in result["streams"][path]["standings"]}
        assert means == {study.model: study.held_out for study in search.studies}
    # One study's parameters also run on a file with other columns.
    assert tuner.compare(files, "first.gf-nb", "sea-nb", storage=sqlite).standings


@pytest.mark.parametrize(
    ("streams", "options", "message"),
    [
        (["stagger", "stagger"], {}, "different streams"),
        ([], {}, "different streams"),
        ("stagger", {"seeds": 0}, "seeds=0"),
        ("stagger", {"plot": "ranks.png"}, "stream="),
        (["stagger", "sea-concepts"], {"one_sided": True}, "one_sided=True"),
        (["stagger", "absent.csv"], {}, "no file"),
    ],
)
def test_rejects_invalid_input_before_any_run(pools, sqlite, streams, options, message):
    with pytest.raises(InputError, match=message):
        tuner.compare(streams, "sea-nb", "gf-nb", storage=sqlite, **options)
    assert not pools
