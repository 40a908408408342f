"""`online-knn` beside CapyMOA's and River's kNN, with the same window and k."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from capymoa.classifier import KNN
from river.neighbors import SWINN, KNNClassifier, LazySearch

from benchmarks.peers import moa, river
from benchmarks.ratio import Ratio
from benchmarks.timing import format_accuracies, time_call, time_tuner_run
from tuner.datasets.source import open_stream

WINDOW, K, ROWS = 1000, 5, 10_000
# Narrow, middling and wide.
STREAMS = ("elec", "insects", "nomao")


def measure(n_rows=ROWS):
    data = os.environ.get("TUNER_TEST_DATA")
    sources = [Path(data, f"suite/{name}.csv.gz") for name in STREAMS] if data else ["sea-concepts"]
    for source in sources:
        stream = open_stream(source, rows=n_rows)
        X, y = pd.get_dummies(pd.DataFrame(stream.X)).to_numpy(np.float32), stream.y
        run = time_tuner_run((X, y), "online-knn", window=WINDOW, k=K)
        rows, labels = [dict(enumerate(row)) for row in X.tolist()], y.tolist()
        peers = {
            "CapyMOA": moa.run_prequential(partial(KNN, k=K, window_size=WINDOW), X, y, repeats=2)
        }
        engines = {"exact": LazySearch(WINDOW), "approximate": SWINN(maxlen=WINDOW, seed=0)}
        for kind, engine in engines.items():
            peer = KNNClassifier(K, engine)
            peers[f"River, {kind}"] = time_call(partial(river.compute_accuracy, peer, rows, labels))
        work = f"kNN of {WINDOW:,}, {len(y):,} rows of {stream.name}"
        for name, (seconds, accuracy) in peers.items():
            yield Ratio(
                work, name, run.measured.seconds, seconds, 10, format_accuracies(run, accuracy)
            )
