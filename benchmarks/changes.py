"""Concept drift detection: the delay after each change, and false alarms on stationary streams.

TUNER_PAYMENTS names a table of payments whose rule changes half way through, if there is one.
"""

import os

import numpy as np

import tuner
from tuner.monitoring.drift_detection import ChangeDetector
from tuner.reporting.tables import Table
from tuner.search.model_choice import TABLE_MODELS

MODELS = *TABLE_MODELS, "gf-nb", "sea-tree", "sea-svm"
STREAM_COUNT, ROW_COUNT = 20, 100_000
# The detector was designed on the seeds below this one.
FIRST_SEED = 200
STREAM_KINDS = "noisy", "separable", "multiclass", "rare class", "daily cycle", "weekly cycle"


def measure():
    rows = []
    for name in ("sea-concepts", "stagger"):
        known = tuner.open_stream(name).changes
        rows += [[name, m, *format_delays(known, tuner.run(name, m).changes)] for m in MODELS]
    if payments := os.environ.get("TUNER_PAYMENTS"):
        stream = tuner.open_stream(payments)
        middle = (len(stream) + (len(stream.unlabeled.X) if stream.unlabeled else 0)) // 2
        for name in ("online-linear", "online-forest"):
            detected = tuner.run(stream, name, label_delay="3d").estimator().status().changes
            rows.append(["payments, 3d late", name, *format_delays([middle], detected)])
    columns = ["stream", "model", "delays", "other alarms"]
    yield Table("Rows from each change to its detection", columns, rows)

    seeds = range(FIRST_SEED, FIRST_SEED + STREAM_COUNT)
    alarms = [
        [name, sum(len(ChangeDetector().update(*predict_stream(name, seed))) for seed in seeds)]
        for name in MODELS
    ]
    title = f"False alarms on {STREAM_COUNT} stationary streams of {ROW_COUNT:,} rows"
    yield Table(title, ["model", "alarms"], alarms)


def format_delays(known, detected):
    """Return the detection delays as text, and the number of other alarms."""
    ends = [*known[1:], np.inf]
    delays = [
        next((row - start for row in detected if start <= row < end), None)
        for start, end in zip(known, ends, strict=True)
    ]
    texts = ["missed" if delay is None else f"{delay:,}" for delay in delays]
    return "; ".join(texts), len(detected) - sum(delay is not None for delay in delays)


def predict_stream(model, seed):
    """Return the detector's arguments. The model gets no timestamps, so cannot learn a cycle."""
    X, y, times = generate_stationary_stream(seed)
    result = tuner.run((X, y), model)
    predicted = np.array([-1 if label is None else label for label in result.predictions], np.int32)
    return y, predicted, result.probabilities.fillna(0).to_numpy(), times


def generate_stationary_stream(seed):
    """Return X, y and timestamps (None without a cycle) of each of STREAM_KINDS in turn."""
    rng = np.random.default_rng(1000 + seed)
    X, uniform = rng.random((ROW_COUNT, 4), np.float32), rng.random(ROW_COUNT)
    days = np.sort(rng.uniform(0, rng.integers(35, 120), ROW_COUNT)) + rng.uniform(0, 7)
    times = np.datetime64("2026-01-05", "ns") + (days * 86_400).astype("timedelta64[s]")
    is_below = X[:, 0] + X[:, 1] < 0.8
    match STREAM_KINDS[seed % len(STREAM_KINDS)]:
        case "noisy":
            y, times = is_below ^ (uniform < 0.1), None
        case "separable":
            y, times = (X - 0.5) @ rng.normal(size=4) > 0, None
        case "multiclass":
            y, times = (X[:, :3] + 0.3 * rng.normal(size=(ROW_COUNT, 3))).argmax(axis=1), None
        case "rare class":
            y, times = uniform < 0.3 * (X[:, 0] * X[:, 1]) ** 2, None
        case "daily cycle":
            y = is_below ^ (uniform < 0.15 + 0.1 * np.sin(2 * np.pi * days))
        case "weekly cycle":
            y = is_below ^ (uniform < np.where(days % 7 < 5, 0.08, 0.2))
    return X, y.astype(np.int32), times
