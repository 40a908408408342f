"""SVM models beside stream-learn and plain loops over scikit-learn's SVC."""

from functools import partial

import numpy as np
from sklearn.svm import SVC

from benchmarks.peers import stream_learn
from benchmarks.ratio import Ratio
from benchmarks.timing import format_accuracies, time_call, time_tuner_run
from tests.datasets.reference import load_reference_stream
from tests.support.reference_methods import run_reference_forgetting, run_reference_sea
from tests.support.samples import make_drifting_stream
from tuner.datasets.builtin.catalog import load_builtin_stream


def compare_with_reference(work, X, y, target, name="sea-svm", C=6.0, gamma=0.013, **method):
    run = time_tuner_run((X, y), name, scale="none", C=C, gamma=gamma, **method)
    loop = run_reference_sea if name == "sea-svm" else run_reference_forgetting
    seconds, predicted = time_call(lambda: loop(partial(SVC, C=C, gamma=gamma), X, y, **method))
    note = format_accuracies(run, np.mean(predicted == y))
    return Ratio(work, "loop over SVC", run.measured.seconds, seconds, target, note)


def measure():
    stream = load_builtin_stream("mnist-abrupt")
    X, y = stream.X, stream.y
    run = time_tuner_run("mnist-abrupt", "sea-svm")
    seconds, accuracy = time_call(lambda: stream_learn.run_sea_svm(X, y))
    note = format_accuracies(run, accuracy)
    yield Ratio("SEA-SVM, defaults", "stream-learn", run.measured.seconds, seconds, 100, note)
    sea = {"batch_size": 40, "ems": 5}
    yield compare_with_reference("SEA-SVM, defaults", X, y, 40, **sea)
    yield compare_with_reference("SEA-SVM, ten classes", *load_reference_stream(), 10, **sea)
    yield compare_with_reference("SEA-SVM, batch 10", X, y, 10, batch_size=10, ems=5)
    yield compare_with_reference("SEA-SVM, batch 500", X, y, 10, batch_size=500, ems=5)
    yield compare_with_reference("SEA-SVM, EMS 25", X, y, 10, batch_size=40, ems=25)
    yield compare_with_reference(
        "SEA-SVM, 8 features", *make_drifting_stream(len(y), 2, 8), 10, gamma=1.0, **sea
    )
    for batch_size, window in ((40, 2000), (1, 48)):
        work = f"GF-SVM, batch {batch_size}, window {window:,}, 8,000 rows"
        method = {"batch_size": batch_size, "window": window, "forgetting": 0.5}
        yield compare_with_reference(
            work, X[12_000:20_000], y[12_000:20_000], 10, "gf-svm", **method
        )
