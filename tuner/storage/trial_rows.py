"""Trials' parameters, attributes and scores as rows of Optuna's tables."""

import json
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

from optuna.distributions import BaseDistribution, distribution_to_json, json_to_distribution
from sqlalchemy import Connection, select

from tuner.storage import schema
from tuner.storage.points import as_choice
from tuner.storage.redaction import redact_error
from tuner.storage.trials import WAITING, Trial

Distributions = dict[str, BaseDistribution]

# The user attribute for the values of a point that have no Optuna distribution.
UNSAMPLED_KEY = "unsampled_params"

_from_json = cache(json_to_distribution)
_to_json = lru_cache(1000)(distribution_to_json)


def write_params(
    connection: Connection, trials: Iterable[Trial], distributions: Distributions
) -> None:
    rows = (
        {
            "trial_id": trial.id,
            "param_name": name,
            "param_value": distributions[name].to_internal_repr(value),
            "distribution_json": _to_json(distributions[name]),
        }
        for trial in trials
        for name, value in trial.point.items()
        if name in distributions
    )
    schema.upsert_rows(connection, schema.params, rows)


def write_trial_data(connection: Connection, trials: Sequence[Trial]) -> None:
    attributes, values, steps = [], [], []
    for trial in trials:
        error = trial.attributes.get("error")
        stored = trial.attributes | ({"error": redact_error(error)} if error else {})
        attributes += schema.build_attribute_rows(stored, trial_id=trial.id)
        values += [
            {"trial_id": trial.id, "objective": index, "value": value, "value_type": "FINITE"}
            for index, value in enumerate(trial.values)
        ]
        steps += [
            {
                "trial_id": trial.id,
                "step": step,
                "intermediate_value": value,
                "intermediate_value_type": "FINITE",
            }
            for step, value in trial.curve.items()
        ]
    schema.upsert_rows(connection, schema.trial_attributes, attributes)
    schema.upsert_rows(connection, schema.values, values)
    schema.upsert_rows(connection, schema.steps, steps)


def read_trial_data(connection: Connection, trials: dict[int, Trial]) -> Distributions:
    """Fill in the trials, and return the latest distribution of each of their parameters."""

    def select_rows(table: Any) -> Any:
        query = select(table).where(table.c.trial_id.in_(trials))
        return connection.execute(query.order_by(*table.primary_key))

    distributions = {}
    for id, name, value, distribution_json in select_rows(schema.params):
        distributions[name] = _from_json(distribution_json)
        trials[id].point[name] = distributions[name].to_external_repr(value)
    for id, key, value in select_rows(schema.trial_attributes):
        trials[id].attributes[key] = json.loads(value)
    for trial in trials.values():
        trial.point |= trial.attributes.get(UNSAMPLED_KEY, {})
    for id, _, value, value_type in select_rows(schema.values):
        if value_type == "FINITE":
            trials[id].values.append(value)
    for id, step, value, value_type in select_rows(schema.steps):
        if value_type == "FINITE":
            trials[id].curve[step] = value
    if any(trial.state == WAITING for trial in trials.values()):
        for id, key, value in select_rows(schema.trial_system_attributes):
            if key == "fixed_params" and trials[id].state == WAITING:  # From `enqueue_trial`.
                trials[id].point = {k: as_choice(v) for k, v in json.loads(value).items()}
    return distributions
