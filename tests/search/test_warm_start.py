import numpy as np
import pandas as pd
import pytest

import tuner
from tests.cli.test_stored_formats import old  # noqa: F401
from tests.support import simulated
from tuner.core.errors import InputError
from tuner.reporting.summaries import format_switch_note
from tuner.search.callback import Callback
from tuner.storage.studies import PreviousWinner

X = np.random.default_rng(0).normal(size=(900, 3)).round(3)
y = ((X[:, 0] > 0) ^ (np.arange(900) // 150 % 2 == 1)).astype(int)


class Notices(Callback, list):
    on_notice = list.append

    def __bool__(self):
        return True


@pytest.fixture
def search(sqlite):
    def run(rows, model="gf-nb", trials=4, **options):
        return simulated.optimize_simulated(
            (X[rows], y[rows]), model, trials=trials, storage=sqlite, **options
        )

    return run


def list_studies(storage=None):
    return {study.pop("name"): study for study in tuner.studies(storage).to_dict()["studies"]}


def test_new_rows_start_generation_from_previous_best_trials(search, sqlite, tmp_path):
    first, before = search(slice(600), trials=8), list_studies(sqlite)
    tuner.export("data", tmp_path / "old.toml", storage=sqlite)
    pool, notices = simulated.SimulatedPool(), Notices()
    second = search(slice(750), pool=pool, callback=notices)
    assert "new generation from the old leaders. The old studies are kept as data@1" in notices[0]
    assert list_studies(sqlite)["data@1.gf-nb"] == before["data.gf-nb"]
    assert tuner.show("data", storage=sqlite).to_dict()["best_value"] == second.best_value
    tried = [job.configuration.params for job, _ in pool.jobs if not job.probe]
    winner = {k: v for k, v in first.best_params.items() if k != "threshold"}
    assert winner in tried[:2]

    rows, outcome = (X[:750], y[:750]), second.best.previous_winner
    assert outcome.held_out == tuner.run(rows, config=tmp_path / "old.toml").held_out
    assert outcome.gain == pytest.approx(second.held_out - outcome.held_out)
    assert "old winner (gf-nb)" in str(second)
    assert "Switching is" in str(second)

    assert search(slice(750)).studies == second.studies  # It merely continues.
    search(slice(200, 900), trials=1)
    assert search(slice(600), trials=8).best.name == "data@1.gf-nb"
    assert list_studies(sqlite).keys() == {"data.gf-nb", "data@1.gf-nb", "data@2.gf-nb"}


def test_rejected_search_renames_no_study(search, sqlite):
    search(slice(400), trials=1)
    with pytest.raises(InputError, match="other data"):
        search(slice(400, 900))
    with pytest.raises(InputError, match="seed"):
        search(slice(500), seed=-1)
    assert list_studies(sqlite).keys() == {"data.gf-nb"}


def test_keeps_all_generations_in_both_databases(storage):
    for n_rows, models in ((200, ["gf-nb", "sea-nb"]), (300, ["gf-nb"])):
        simulated.optimize_simulated((X[:n_rows], y[:n_rows]), models, trials=1, storage=storage)
    assert list_studies(storage).keys() == {"data.gf-nb", "data@1.gf-nb", "data@1.sea-nb"}


def test_warm_starts_stationary_model(search):
    first, second = (search(slice(n), "nb", trials=1) for n in (100, 150))
    outcome = second.best.previous_winner
    assert outcome.held_out == tuner.run((X[:150], y[:150]), config=first).held_out


def test_start_from_export_enqueues_blend_members(search, tmp_path):
    (path := tmp_path / "blend.toml").write_text(
        'model = "blend"\n[params]\nmembers = [{ model = "gf-nb", batch_size = 13, window = 9999 }]'
    )
    pool = simulated.SimulatedPool()
    result = search(slice(600), trials=2, start_from=str(path), pool=pool)
    tried = [job.configuration.params for job, _ in pool.jobs if not job.probe]
    assert tried[1]["batch_size"] == 13
    assert tried[1]["window"] < 9999
    assert result.best.previous_winner.model == "blend"
    other = simulated.optimize_simulated(
        (X[:300, :2], y[:300]),
        "gf-nb",
        trials=2,
        study="other",
        start_from=result,
        storage=f"sqlite:///{tmp_path}/b.db",
    )
    assert other.best.previous_winner.model == "gf-nb"
    with pytest.raises(InputError, match="Did you mean"):
        search(slice(600), start_from="data.gf-nbb")


def test_matches_format_1_study_to_grown_file(old):  # noqa: F811
    rows, before = pd.read_csv("sales.csv", dtype=str, keep_default_na=False), list_studies()
    later = rows[30:60].assign(day=rows.day.str.replace("2020", "2021"))
    pd.concat([rows, later]).to_csv("sales.csv", index=False)
    result = simulated.optimize_simulated("sales.csv", "gf-nb", target="churned", trials=2)
    assert result.best.previous_winner
    assert list_studies()["sales@1.gf-nb"] == before["sales.gf-nb"]


@pytest.mark.parametrize(
    ("gain", "p_value", "expected"),
    [
        (0.02, 0.01, "is worth it: the new winner beats the old one by 0.0200"),
        (
            0.02,
            0.3,
            "not worth it: the new winner leads by 0.0200 on the held-out rows (p = 0.300), which",
        ),
        (-0.02, 0.01, "not worth it: the old winner leads"),
    ],
)
def test_switch_note_reflects_significance(gain, p_value, expected):
    is_significant = p_value < 0.05
    outcome = PreviousWinner(
        0, "gf-nb", {}, 0.8, gain, p_value, is_significant, is_significant and gain > 0
    )
    assert expected in format_switch_note(outcome)
