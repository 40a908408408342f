"""SEA with the SRBM against PyTorch, and SEA with the MLP against scikit-learn."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from benchmarks.peers.torch_srbm import TorchSRBM
from benchmarks.ratio import Ratio
from benchmarks.timing import time_call
from tuner.core.arrays import Codes, Floats, Matrix, as_read_only
from tuner.core.stages import EventBatch
from tuner.datasets.builtin.catalog import load_builtin_stream
from tuner.ensembles.sea import SEASettings, StreamingEnsemble
from tuner.learners.base import Context, Learner
from tuner.learners.networks.compiling import flush_denormals
from tuner.learners.networks.mlp import MLPSettings
from tuner.learners.networks.srbm import SRBMSettings

SEA = SEASettings()
TARGET = 2.2
Factory = Callable[[], Learner[Any, Any]]


class ScikitMLP(Learner[Matrix, MLPClassifier]):
    def __init__(self, **options: Any) -> None:
        self._options = options

    def observe(self, rows: Matrix, y: Codes) -> None:
        self._batch = rows, y

    def train(
        self, n_rows: int, weights: Floats | None = None, previous: MLPClassifier | None = None
    ) -> MLPClassifier:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return MLPClassifier(random_state=0, **self._options).fit(*self._batch)

    def predict(self, experts: Sequence[MLPClassifier], rows: Matrix) -> Codes:
        return np.stack([expert.predict(rows) for expert in experts])


def _time_ensemble(learner: Factory, X: Matrix, y: Codes) -> tuple[float, float]:
    """Return seconds and accuracy, after a warm-up that loads compiled code."""

    def predict(n_rows: int) -> Codes:
        ensemble = StreamingEnsemble(learner(), SEA.batch_size, Context(), [SEA.ems])
        rows, row_indices = as_read_only(X[:n_rows]), np.arange(n_rows)
        events = EventBatch(
            rows,
            as_read_only(y[:n_rows]),
            rows,
            row_indices - row_indices % SEA.batch_size,
            row_indices,
        )
        return ensemble.predict_and_update(events, 2).classes[0]

    predict(2 * SEA.batch_size)
    seconds, predictions = time_call(partial(predict, len(y)))
    return seconds, float(np.mean(predictions == y))


def measure() -> list[Ratio]:
    stream = load_builtin_stream("mnist-abrupt", replicate=0)
    n_features = stream.X.shape[1]

    def compare(
        work: str, settings: SRBMSettings | MLPSettings, name: str, peer: Factory, n_rows: int
    ) -> Ratio:
        rows = np.array(stream.X[:n_rows], np.float32), stream.y[:n_rows]
        learner = partial(settings.learner, Context(window=SEA.batch_size))
        # The peers, too, are spared the cost of denormals.
        with flush_denormals():
            (seconds, accuracy), (peer_seconds, peer_accuracy) = (
                _time_ensemble(learner, *rows),
                _time_ensemble(peer, *rows),
            )
        note = f"first {n_rows:,} rows; accuracy {accuracy:.1%}, peer {peer_accuracy:.1%}"
        return Ratio(work, name, seconds, peer_seconds, TARGET, note)

    ratios = [
        compare(
            f"SEA-SRBM, {settings.layers}",
            settings,
            "PyTorch",
            partial(TorchSRBM, settings, n_features),
            n_rows,
        )
        for settings, n_rows in [(SRBMSettings(), 1_400), (SRBMSettings(layers="300x200"), 4_000)]
    ]
    mlp = MLPSettings()
    same_size = {"hidden_layer_sizes": mlp.get_widths(n_features, 2)[1:], "max_iter": mlp.epochs}
    same_steps = {
        "activation": "logistic",
        "solver": "sgd",
        "batch_size": mlp.minibatch,
        "learning_rate_init": (1 - mlp.momentum) * mlp.learning_rate,
        "momentum": mlp.momentum,
        "nesterovs_momentum": False,
        "alpha": 0.0,
    }
    for name, options in [("same steps", same_steps), ("its defaults: one step an epoch", {})]:
        peer = partial(ScikitMLP, **same_size, **options)
        ratios.append(compare("SEA-MLP, defaults", mlp, f"MLPClassifier, {name}", peer, 4_000))
    return ratios
