"""Finished SVM trials in two minutes on two cores, without pruning."""

from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.peers import searches
from benchmarks.ratio import Ratio
from benchmarks.timing import compute_search_seconds, deduplicate_passes, read_trials, run_optimize
from tuner.reporting.tables import Table

SECONDS, WORKERS = 120, 2


def measure():
    with TemporaryDirectory() as directory:
        options = ["--model", "sea-svm", "--no-prune", "--timeout", SECONDS, "--workers", WORKERS]
        run_optimize(directory, "mnist-abrupt", *options)
        finished = deduplicate_passes(read_trials(directory, "mnist-abrupt"))
        busy = sum(trial.seconds for trial in finished) / (
            WORKERS * compute_search_seconds(directory)
        )
        time_ratios = np.array([t.seconds / t.attributes["predicted_seconds"] for t in finished])
        rows = [
            ["workers computing, after start-up", f"{busy:.1%}"],
            [
                "trials predicted within 2×",
                f"{np.mean((time_ratios > 0.5) & (time_ratios < 2)):.1%}",
            ],
        ]
        yield Table("Two minutes of sea-svm", ["", "share"], rows)
        for peer, search in (
            ("Optuna", searches.run_optuna_search),
            ("Ray Tune", searches.run_ray_tune_search),
        ):
            n_peer_trials = search(directory, SECONDS)
            note = f"{len(finished)} passes against {n_peer_trials} trials"
            seconds_per_trial = SECONDS / len(finished), SECONDS / max(1, n_peer_trials)
            yield Ratio(
                "A trial of a search", f"{peer} with stream-learn", *seconds_per_trial, 50, note
            )
