"""Reading a pickle of format 1 or 2 as records, without importing the classes that it names."""

import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tuner.core.errors import InputError, Option
from tuner.persistence.building import build_model
from tuner.persistence.external_estimators import EstimatorUnpickler
from tuner.persistence.migrations import migrate_format_2
from tuner.persistence.migrations.format_1 import migrate_format_1
from tuner.persistence.records import Record, iter_records

# Format 1's `run --save` wrote a line that starts so. A plain pickle starts with its protocol.
SIGNATURES = b"drift-tuner model ", pickle.PROTO
# The class name of each estimator, and the prefix of its format name and of its settings' name.
_MODELS = {
    "SEA": "method.sea",
    "DWM": "method.dwm",
    "GradualForgetting": "method.gf",
    "Online": "method.online",
    "River": "method.river",
    "SVM": "learner.svm",
    "SRBM": "learner.srbm",
    "MLP": "learner.mlp",
    "NaiveBayes": "learner.nb",
    "Tree": "learner.tree",
    "Forest": "learner.forest",
    "Boost": "learner.boost",
    "KNN": "learner.knn",
    "Linear": "learner.linear",
    "Custom": "learner.custom",
}
_FORMAT_NAMES = {
    **{name: f"{prefix}.estimator" for name, prefix in _MODELS.items()},
    **{f"{name}Settings": f"{prefix}.settings" for name, prefix in _MODELS.items()},
    "Encoding": "encoding",
    "Column": "encoding.column",
    "Scaling": "encoding.scaling",
    "Ballots": "ballots",
    "Blend": "blend.estimator",
    "BoostLearner": "boost",
    "Calibrator": "calibrator",
    "Clock": "clock",
    "Context": "context",
    "Adapter": "custom",
    "Fitted": "custom.expert",
    "DecisionSettings": "decision",
    "Delayed": "delayed",
    "DerivedFeatures": "derived",
    "DictColumns": "dict-columns",
    "WeightedMajority": "dwm",
    "FlatTrees": "flat-trees",
    "ForestLearner": "forest",
    "SlidingWindow": "gf",
    "NeighbourModel": "knn",
    "LabelLags": "label-lags",
    "LabelRates": "label-rates",
    "MovingAverageGaps": "moving-average",
    "Labels": "labels",
    "Latest": "latest",
    "KalmanModel": "linear",
    "KeyTable": "linear.keys",
    "Member": "member",
    "MLPLearner": "mlp",
    "Perceptron": "mlp.expert",
    "Monitor": "monitor",
    "Adwin": "monitor.adwin",
    "Change": "monitor.change",
    "ColumnCounts": "monitor.column",
    "ColumnWatch": "monitor.columns",
    "ChangeDetector": "monitor.detector",
    "LearntRows": "monitor.learnt-rows",
    "NaiveBayesLearner": "nb",
    "Moments": "nb.expert",
    "RowByRow": "online",
    "OnlineForest": "online-forest",
    "Memory": "online-forest.memory",
    "Rules": "online-forest.rules",
    "Trees": "online-forest.trees",
    "Origin": "origin",
    "Protocol": "origin.protocol",
    "Selection": "origin.selection",
    "Pipeline": "pipeline",
    "RecentRows": "recent-rows",
    "RiverModel": "river",
    "RowQueue": "row-queue",
    "RowwiseLearner": "rowwise",
    "Scratch": "scratch",
    "StreamingEnsemble": "sea",
    "SRBMLearner": "srbm",
    "Network": "srbm.expert",
    "RBM": "srbm.layer",
    "StationaryModel": "stationary",
    "SlidingSVM": "svm",
    "LibSVM": "svm.libsvm",
    "TreeLearner": "tree",
    # Only format 1 has these.
    "AdapterSettings": "learner.custom.settings",
    "ForgettingSettings": "method.gf.settings",
    "OnlineModel": "online-model",
}
# A pickle holds a NamedTuple's values without their names.
_TUPLE_FIELDS = {
    "custom.expert": ("estimator", "labels", "codes"),
    "monitor.change": ("row", "began", "time"),
    "online-forest.memory": ("X", "y", "numbers", "weights"),
    "online-forest.rules": ("window", "min_samples_split", "n_candidates", "smoothing", "seed"),
    "online-forest.trees": ("nodes", "sizes", "counts", "earlier"),
}
# Format 1's built-in tree held these objects.
_TREE_NAMES = {
    "sklearn.tree._classes.DecisionTreeClassifier": "sklearn.classifier",
    "sklearn.tree._tree.Tree": "sklearn.tree",
}
# A model that holds an external estimator names one of these modules.
_ADAPTER_MODULES = b"tuner.learners.adapter", b"tuner.methods.river"
# All that the pickle of a built-in model may call.
_ALLOWED_GLOBALS = {
    "builtins": {"range"},
    "datetime": {"date", "datetime", "time", "timedelta", "timezone"},
    "decimal": {"Decimal"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "numpy.random._mt19937": {"MT19937"},
    "numpy.random._pcg64": {"PCG64"},
    "numpy.random._pickle": {"__bit_generator_ctor", "__generator_ctor", "__randomstate_ctor"},
    "numpy.random.bit_generator": {"SeedSequence", "__pyx_unpickle_SeedSequence"},
}


def read_pickled_model(path: Path, allow_pickle: bool) -> Record:
    """Return the records, in format 2, of a pickle of format 1 or 2."""
    data = path.read_bytes()
    data = data if data.startswith(pickle.PROTO) else data.partition(b"\n")[2]
    model = RecordUnpickler(data, path, allow_pickle).load()
    if not isinstance(model, Record):
        raise InputError(
            f"{path} is a pickle of a {type(model).__name__}, not of a tuner model. Give a file "
            "from `tuner run --save` or `model.save`."
        )
    _convert_to_format_2([model])
    return model


def _convert_to_format_2(models: list[Record]) -> None:
    if "origin" not in models[0].fields:
        migrate_format_1(models)
    for record in list(iter_records(models)):
        if record.name == "encoding":
            record.fields = _to_document(record)


def _to_document(value: Any) -> Any:
    """Return an encoding in the form that an archive holds, which has no caches."""
    if isinstance(value, Record):
        return {k: _to_document(v) for k, v in value.fields.items() if not k.startswith("_")}
    return [*map(_to_document, value)] if isinstance(value, tuple) else value


class _PickledRecord(Record):
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.fields = dict(state)

    def __reduce__(self) -> tuple[Any, ...]:
        return Record, (self.name, self.fields)


def _make_record_class(format_name: str) -> type:
    def make_record(_: type, *values: Any) -> Record:
        fields = zip(_TUPLE_FIELDS.get(format_name, ()), values, strict=False)
        return _PickledRecord(format_name, dict(fields))

    return type(format_name, (), {"__new__": make_record})


class RecordUnpickler(EstimatorUnpickler):
    """Reads tuner's objects as records, and other libraries' objects only with `allow_pickle`."""

    def __init__(self, data: bytes, path: Path, allow_pickle: bool) -> None:
        super().__init__(data, path)
        self._allow_pickle = allow_pickle
        self._has_builtin_trees = b"TreeLearner" in data and not any(
            m in data for m in _ADAPTER_MODULES
        )

    def find_class(self, module: str, name: str) -> Any:
        qualified_name = f"{module}.{name}"
        if module.partition(".")[0] == "tuner":
            if module.startswith("tuner.estimators.") or name not in _FORMAT_NAMES:
                raise InputError(
                    f"{self.path} is a plain pickle that names {qualified_name}. Open it with "
                    "pickle.load under the tuner that wrote it, and call model.save."
                )
            return _make_record_class(_FORMAT_NAMES[name])
        if qualified_name in _TREE_NAMES and self._has_builtin_trees:
            return _make_record_class(_TREE_NAMES[qualified_name])
        if not self._allow_pickle and name not in _ALLOWED_GLOBALS.get(module, ()):
            raise InputError(
                t"{self.path} is a pickle that names {qualified_name}, and opening it can run any "
                t"code. If you trust the file, pass {Option('allow_pickle', True)}."
            )
        return super().find_class(module, name)

    def _unpickle(self) -> Any:
        loaded = super()._unpickle()
        # An external estimator, such as a bagging ensemble, may hold tuner's estimators.
        reachable = set(iter_records(loaded) if isinstance(loaded, Record) else ())
        objects: Iterable[Any] = self.memo.copy().values()
        records = {value for value in objects if isinstance(value, Record)}
        if nested := [
            record for record in records - reachable if record.name.endswith("estimator")
        ]:
            _convert_to_format_2(nested)
            migrate_format_2(nested)
            for record, model in zip(nested, build_model(nested, is_migrated=True), strict=True):
                # In place, since the references to it are in objects of other libraries.
                record.__dict__, record.__class__ = vars(model), type(model)
        return loaded
