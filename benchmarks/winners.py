"""How fast the suite's winners run, beside the peers' default forests, on each stream's first rows.

TUNER_WINNERS is a directory with a STREAM.toml for each; by default the one that `suite` fills.
"""

import os
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
from capymoa.classifier import StreamingRandomPatches
from river.forest import ARFClassifier

import tuner
from benchmarks.peers import moa, river
from benchmarks.ratio import Ratio
from benchmarks.suite import RESULTS, read_peer_results
from benchmarks.timing import time_call

ROWS = 4000
# Rows after which both sides have compiled and warmed what they need.
WARM_ROWS = 300


def measure_replays(n_rows=ROWS):
    def compare(export, features, labels):
        def replay():
            return tuner.run((features, labels), config=export)

        run = min((time_call(replay)[1] for _ in range(3)), key=lambda run: run.seconds)
        # Categories go as codes: one-hot columns would slow the peer.
        codes = {
            name: column.factorize()[0] for name, column in features.select_dtypes("str").items()
        }
        X, y = features.assign(**codes).to_numpy(np.float32), labels.factorize()[0]
        moa.run_prequential(StreamingRandomPatches, X[:WARM_ROWS], y[:WARM_ROWS], repeats=1)
        return (run.seconds, run.accuracy), moa.run_prequential(
            StreamingRandomPatches, X, y, repeats=1
        )

    return _iter_ratios("Replay", "CapyMOA's SRP", 5, compare, n_rows)


def measure_single_rows(n_rows=ROWS):
    def compare(export, features, labels):
        rows, labels = features.to_dict("records"), labels.tolist()
        river.compute_accuracy(tuner.load(export), rows[:WARM_ROWS], labels[:WARM_ROWS])
        nominal = [*features.select_dtypes("str")] or None
        models = tuner.load(export), ARFClassifier(seed=0, nominal_attributes=nominal)
        return [time_call(partial(river.compute_accuracy, model, rows, labels)) for model in models]

    return _iter_ratios("One dict at a time", "River's ARF", 2, compare, n_rows)


def _iter_ratios(work, peer, target, compare, n_rows):
    directory, seconds = Path(os.environ.get("TUNER_WINNERS", RESULTS / "suite")), []
    for name, stream in read_peer_results().iterrows():
        if (export := directory / f"{name}.toml").is_file():
            features = pd.read_csv(stream.path, nrows=n_rows)
            labels = features.pop("label")
            (ours_seconds, accuracy), (peer_seconds, peer_accuracy) = compare(
                export, features, labels
            )
            seconds.append((ours_seconds, peer_seconds))
            note = f"{1e6 * ours_seconds / len(labels):.0f} µs a row; "
            note += f"accuracy {accuracy:.2%}, peer {peer_accuracy:.2%}"
            yield Ratio(
                f"{work}, {len(labels):,} rows of {name}",
                peer,
                ours_seconds,
                peer_seconds,
                target,
                note,
            )
    if not seconds:
        raise SystemExit(f"{directory} holds no winner. Run the section `suite` first.")
    means = map(geometric_mean, zip(*seconds, strict=True))
    yield Ratio(f"{work}, geometric mean", peer, *means, target)
