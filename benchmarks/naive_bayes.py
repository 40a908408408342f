"""DWM with naive Bayes, row by row, beside stream-learn's and CapyMOA's."""

import os
from pathlib import Path

import numpy as np
from capymoa.classifier import DynamicWeightedMajority
from sklearn.naive_bayes import GaussianNB
from strlearn.ensembles import DWM

from benchmarks.peers import moa, stream_learn
from benchmarks.ratio import Ratio
from benchmarks.timing import format_accuracies, time_call, time_tuner_run
from tuner.datasets.source import open_stream

PARAMS = {"batch_size": 1, "beta": 0.5, "theta": 0.01, "period": 50, "scale": "none"}
ROWS_FOR_STREAM_LEARN = 2000


def measure():
    data = os.environ.get("TUNER_TEST_DATA")
    stream = open_stream(Path(data, "streams/elec.csv") if data else "sea-concepts")
    X, y = np.asarray(stream.X), stream.y

    head = X[:ROWS_FOR_STREAM_LEARN], y[:ROWS_FOR_STREAM_LEARN]
    run = time_tuner_run(head, "dwm-nb", **PARAMS)
    # It counts the period within a call, so it gets a period's rows at once. It then predicts
    # fewer times than we do, which can only help its time.
    peer = DWM(GaussianNB(), PARAMS["beta"], PARAMS["theta"], PARAMS["period"])
    seconds, accuracy = time_call(
        lambda: stream_learn.compute_accuracy(peer, *head, PARAMS["period"])
    )
    work = f"DWM-NB, {ROWS_FOR_STREAM_LEARN:,} rows of {stream.name}"
    yield Ratio(
        work, "stream-learn", run.measured.seconds, seconds, 20, format_accuracies(run, accuracy)
    )

    seconds, accuracy = moa.run_prequential(DynamicWeightedMajority, X, y)
    run = time_tuner_run((X, y), "dwm-nb", **PARAMS)
    note = format_accuracies(run, accuracy)
    yield Ratio(f"DWM-NB, {stream.name}", "CapyMOA", run.measured.seconds, seconds, 2, note)
