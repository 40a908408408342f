"""A study's best configurations as TOML, JSON or CSV."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import tomli_w

from tuner.core.errors import InputError, Option
from tuner.estimators.configuration import Configuration
from tuner.reporting.tables import Table, to_csv
from tuner.storage.studies import Study
from tuner.storage.trials import COMPLETE, Trial


def select_trials(study: Study, top: int | None, number: int | None) -> list[Trial]:
    """Return one trial, the best `top`, or by default the winner or a Pareto study's front."""
    if number is not None and top is not None:
        raise InputError(
            t"{Option('trial')} and {Option('top')} each choose what to export. Give one of them."
        )
    if number is not None:
        trial = next((t for t in study.trials.by_id.values() if t.number == number), None)
        if trial is None or trial.state != COMPLETE:
            reason = f"its state is {trial.state}" if trial else "there is no such trial"
            raise InputError(
                f"Cannot export trial {number} of {study.name}: {reason}. "
                "`tuner show` lists the best complete ones."
            )
        return [trial]
    study.get_best_trial()  # Raises if no trial is complete.
    return (
        study.get_pareto_front()[:top]
        if study.settings.pareto
        else study.get_complete_trials()[: top or 1]
    )


def format_export(
    configurations: list[Configuration], format: str, warnings: Sequence[str] = ()
) -> str:
    header = {"warnings": list(warnings)} if warnings else {}
    return FORMATS[format]([header | configuration.to_dict() for configuration in configurations])


def _format_toml(entries: list[dict[str, Any]]) -> str:
    return tomli_w.dumps(entries[0] if len(entries) == 1 else {"configurations": entries})


def _format_json(entries: list[dict[str, Any]]) -> str:
    return json.dumps(entries[0] if len(entries) == 1 else entries, indent=2) + "\n"


def _format_csv(entries: list[dict[str, Any]]) -> str:
    rows = []
    for entry in entries:
        metadata = {key: value for key, value in entry.items() if key not in ("params", "encoding")}
        metadata |= {key: json.dumps(v) for key, v in metadata.items() if isinstance(v, dict)}
        list_keys = metadata.keys() & {"classes", "target_leakage", "warnings"}
        metadata |= {key: json.dumps(metadata[key], ensure_ascii=False) for key in list_keys}
        # An estimator may have a parameter called `metric` or `seed`.
        params = {f"params.{k}" if k in metadata else k: v for k, v in entry["params"].items()}
        rows.append(metadata | params)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    return to_csv(Table("", columns, [[row.get(key) for key in columns] for row in rows]))


FORMATS: dict[str, Callable[[list[dict[str, Any]]], str]] = {
    "toml": _format_toml,
    "json": _format_json,
    "csv": _format_csv,
}
