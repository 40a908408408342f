import numpy as np
import pytest

import tuner
from tests.support import simulated
from tests.support.samples import make_drifting_stream, make_sales_table
from tuner.ensembles.stacking import BlendSettings
from tuner.evaluation.members import Candidate, choose_members

MODELS = ["online-knn", "online-linear", "sea-nb", "blend"]
ROWS = make_drifting_stream(600, 3)


def get_blend_result(result):
    return next(study for study in result.studies if study.model == "blend")


@pytest.mark.parametrize(
    "options", [{}, {"label_delay": 20, "metric": "log-loss"}, {"metric": "f-measure"}]
)
def test_exported_blend_reproduces_its_scores(sqlite, tmp_path, options):
    table, read_options = make_sales_table(), {"target": "churned"}
    result = simulated.optimize_simulated(
        table, MODELS, trials=10, storage=sqlite, **read_options, **options
    )
    blend = get_blend_result(result)
    assert (blend.complete, len(blend.best_params["members"]) >= 6) == (10, True)
    tuner.export("data.blend", output=tmp_path / "blend.toml", storage=sqlite)
    rerun = tuner.run(table, config=tmp_path / "blend.toml")
    assert (rerun.searched, rerun.held_out) == (blend.best_value, blend.held_out)


def test_blend_is_opt_in_and_reuses_earlier_trials(sqlite):
    first = simulated.optimize_simulated(ROWS, MODELS[:-1], trials=3, storage=sqlite)
    assert [study.model for study in first.studies] == MODELS[:-1]
    blend = get_blend_result(simulated.optimize_simulated(ROWS, MODELS, trials=3, storage=sqlite))
    assert tuner.run(ROWS, model="blend", set=blend.best_params).searched == blend.best_value


def test_held_out_rows_do_not_affect_blend(sqlite):
    X, y = ROWS
    scrambled = np.vstack([X[:400], 1 - X[400:]]), np.append(y[:400], y[400:] + 1)
    blends = [
        get_blend_result(
            simulated.optimize_simulated(
                rows, ["sea-nb", "blend"], trials=1, study=name, storage=sqlite
            )
        )
        for name, rows in {"plain": ROWS, "scrambled": scrambled}.items()
    ]
    assert len({(blend.best_value, str(blend.best_params)) for blend in blends}) == 1


def test_shuffled_labels_score_at_random_level(sqlite):
    X, y = make_drifting_stream(1500)
    rows = X, np.random.default_rng(0).permutation(y)
    result = simulated.optimize_simulated(rows, MODELS, trials=10, sampler="random", storage=sqlite)
    tolerance = 3 * (0.25 / 500) ** 0.5
    assert max(study.held_out for study in result.studies) < 0.5 + tolerance


def test_timed_search_ends_with_confirmed_blend(sqlite):
    def run_slow_job(job, datasets):
        report = simulated.run_real_job(job, datasets)
        report.seconds = 0.01 if job.options.recorded is not None else 1.0
        return report

    pool = simulated.SimulatedPool(run_slow_job)
    blend = get_blend_result(
        simulated.optimize_simulated(ROWS, MODELS, pool, timeout=30, storage=sqlite)
    )
    assert blend.held_out is not None
    assert pool.now <= 30


def test_selects_diverse_members_within_time_limit():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2000, dtype=np.int32)

    def make_candidate(name, noise, seconds=1.0):
        probability = 1 / (1 + np.exp(-(2 * y - 1 + noise)))
        return Candidate(name, seconds, name, np.column_stack([1 - probability, probability]))

    first, second = rng.normal(size=(2, 2000))
    candidates = [
        make_candidate("best", first),
        make_candidate("copy", 1.01 * first),
        make_candidate("different", 1.3 * second),
        make_candidate("slow", 0 * first, seconds=9.0),
    ]
    selected = choose_members(
        candidates,
        y,
        np.arange(2000),
        range(200, 2000),
        BlendSettings(adaptation=1e-5),
        seconds=2.0,
    )
    assert [candidate.member for candidate in selected] == ["best", "different"]


def test_selects_costly_leader_over_weaker_cheap_members():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=20_000)
    y = (rng.random(20_000) < 1 / (1 + np.exp(-logits))).astype(np.int32)

    def make_candidate(name, noise, seconds):
        probability = 1 / (1 + np.exp(-logits - noise))
        return Candidate(name, seconds, name, np.column_stack([1 - probability, probability]))

    noise = 0.4 * rng.normal(size=20_000)
    candidates = [make_candidate(f"cheap {i}", noise, 0.1) for i in range(6)]
    candidates.append(make_candidate("leader", 0, 9.8))
    selected = choose_members(
        candidates, y, np.arange(20_000), range(2000, 20_000), BlendSettings(adaptation=1e-6), 10.0
    )
    assert "leader" in [candidate.member for candidate in selected]
