"""The tables of `tuner list`: streams, metrics, models and parameters."""

from collections.abc import Iterable
from typing import Any

from pydantic import TypeAdapter

from tuner.core.errors import make_unknown_name_error
from tuner.core.task import REGRESSION
from tuner.datasets.builtin.catalog import STREAMS
from tuner.ensembles.stacking import BlendSettings
from tuner.estimators.model_spec import ModelSpec, load_builtin_ranges
from tuner.estimators.registry import LEARNERS, METHODS, MODELS, list_model_names
from tuner.learners.adapter import CustomSettings
from tuner.learners.layers import MAX_LAYERS, MAX_WIDTH
from tuner.learners.parameters import SCALE, Parameter, get_parameters
from tuner.learners.settings import SearchSpaceEntries
from tuner.metrics.registry import COST, METRICS, Metric
from tuner.pipeline.decision import DecisionSettings
from tuner.pipeline.member import HistorySettings
from tuner.reporting.tables import Table

_TOPICS = ("streams", "metrics", "models", "parameters")
_DATA_DEPENDENT_NOTE = (
    "These values are for the MNIST streams. Some follow the data on other streams."
)


def build_listing(topic: str | None) -> list[Table]:
    custom = [name for name, (_, learner) in MODELS.items() if learner is CustomSettings]
    builtin = [name for name in list_model_names() if name not in custom]
    if topic in builtin:
        model = ModelSpec.from_name(str(topic))
        ranges = {name: entry for entries in model.get_ranges() for name, entry in entries.items()}
        return [
            _build_parameter_table(
                model.name, model.parameters.values(), ranges, _DATA_DEPENDENT_NOTE
            )
        ]
    if topic not in (None, *_TOPICS):
        raise make_unknown_name_error("topic", str(topic), [*_TOPICS, *builtin])
    streams = Table("Streams", ["name", "description"], list(STREAMS.items()))
    tables = [
        streams,
        _build_metrics_table(),
        _build_models_table(builtin),
        *_build_parameter_tables(),
    ]
    return [table for table in tables if table.title.lower().endswith(topic or "")]


def _build_metrics_table() -> Table:
    parametrized = {COST: METRICS[COST], "precision-at-K": METRICS["precision-at-1"]}
    rows = [
        [
            name,
            _describe_metric_input(metric),
            "lower" if metric.is_loss else "higher",
        ]
        for name, metric in (METRICS | parametrized).items()
    ]
    note = "Your own metric is named as module:function."
    return Table("Metrics", ["name", "scores", "better"], rows, [note])


def _describe_metric_input(metric: Metric) -> str:
    if metric.task == REGRESSION:
        return "predicted numbers"
    return "probabilities" if metric.needs_probabilities else "predicted labels"


def _build_models_table(builtin: list[str]) -> Table:
    rows = [[name, ModelSpec.from_name(name).description] for name in builtin]
    external = ", ".join(name for name in MODELS if name not in builtin)
    note = f"Your own estimator, named in --space, runs as one of: {external}."
    return Table("Models", ["name", "description"], rows, [note])


def _build_parameter_tables() -> list[Table]:
    tables = [
        _build_parameter_table(
            part, get_parameters(settings).values(), load_builtin_ranges(settings)
        )
        for part, settings in {**METHODS, **LEARNERS, BlendSettings.name: BlendSettings}.items()
    ]
    common = [
        SCALE,
        *get_parameters(HistorySettings).values(),
        *get_parameters(DecisionSettings).values(),
    ]
    return [*tables, _build_parameter_table("Common", common, {}, _DATA_DEPENDENT_NOTE)]


def _build_parameter_table(
    title: str, parameters: Iterable[Parameter], ranges: SearchSpaceEntries, *notes: str
) -> Table:
    rows = [
        [p.name, p.default, format_constraints(p), _format_range(ranges.get(p.name)), p.help]
        for p in parameters
    ]
    columns = ["name", "default", "valid", "searched", "meaning"]
    return Table(f"{title} parameters", columns, rows, notes)


def format_constraints(parameter: Parameter) -> str:
    """
    >>> format_constraints(ModelSpec("dwm-nb").parameters["beta"])
    '0 to <1'
    """
    if parameter.is_layers:
        return f"up to {MAX_LAYERS} of up to {MAX_WIDTH}"
    schema = TypeAdapter(parameter.annotation).json_schema()
    constraints = schema.get("anyOf", [schema])[0]
    if "enum" in constraints:
        return ", ".join(map(str, constraints["enum"]))
    prefixes = {"minimum": "", "exclusiveMinimum": ">", "maximum": "", "exclusiveMaximum": "<"}
    style = "d" if constraints.get("type") == "integer" else "g"
    bounds = [
        f"{prefix}{constraints[key]:{style}}"
        for key, prefix in prefixes.items()
        if key in constraints
    ]
    if len(bounds) == 1 and "minimum" in constraints:
        return f"{bounds[0]} or more"
    return " to ".join(bounds) or constraints.get("type", "any")


def _format_range(entry: Any) -> str | None:
    if not isinstance(entry, dict):
        return None
    if "choices" in entry:
        return ", ".join(map(str, entry["choices"]))
    if "depth" in entry:
        return f"{_format_range(entry['depth'])} of {_format_range(entry['width'])}"
    return f"{entry['low']:g}–{entry['high']:g}"
