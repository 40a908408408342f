"""How soon our search reaches the best score that stock Optuna finds in the whole time.

TUNER_STREAMS names the suite's streams, and TUNER_SECONDS sets the time on two cores. The peer's
scores are kept in benchmarks/results/tpe, so the same command resumes.
"""

import json
import os
import time
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.peers import tpe
from benchmarks.suite import RESULTS, get_fixed_params, read_peer_results
from benchmarks.timing import read_best_single_score
from tests.support import processes
from tuner.reporting.tables import Table

SEEDS, CORES = range(3), 2


def measure():
    seconds, rows, fractions = float(os.environ.get("TUNER_SECONDS", 120)), [], []
    for name, stream in read_peer_results().iterrows():
        fixed = get_fixed_params(stream)
        scores = [load_peer_score(name, stream.path, fixed, seed, seconds) for seed in SEEDS]
        times = [_time_to_score(scores[seed], stream.path, fixed, seed, seconds) for seed in SEEDS]
        fractions += [(reached or float("inf")) / seconds for reached in times]
        rows.append([name, *scores, *(f"{t:.0f}" if t else "never" for t in times)])
    columns = [
        f"{quantity}, seed {seed}" for quantity in ("TPE's best", "our seconds") for seed in SEEDS
    ]
    n_fast = sum(fraction <= 1 / 3 for fraction in fractions)
    note = f"Median fraction of the time: {median(fractions):.2f}; "
    note += f"{n_fast} of {len(fractions)} in a third."
    yield Table(f"against-tpe, {seconds:.0f} s", ["stream", *columns], rows, [note])


def load_peer_score(name, path, fixed, seed, seconds):
    cache_path = RESULTS / "tpe" / f"{name}-{seed}-{seconds:.0f}s.json"
    if not cache_path.exists():
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_text(
            json.dumps(tpe.search_best_accuracy(path, fixed, seed, CORES * seconds))
        )
    return json.loads(cache_path.read_text())[0]


def _time_to_score(score, path, fixed, seed, seconds):
    """Return the seconds from the command's start, if it gets there. The blend does not count."""
    options = ["--metric", "accuracy", "--timeout", f"{seconds}s", "--seed", seed]
    options += [f"--set={name}={value}" for name, value in fixed.items()]
    with TemporaryDirectory() as directory:
        started = time.perf_counter()
        search = processes.start_command(
            "optimize", path, *options, "--workers", CORES, cwd=directory
        )
        try:
            while search.poll() is None:
                if read_best_single_score(directory) >= score:
                    return time.perf_counter() - started
                time.sleep(0.25)
        finally:
            search.terminate()
            search.communicate()
