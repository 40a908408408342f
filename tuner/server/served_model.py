"""One immutable version of the model, which handles batches of requests."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from itertools import accumulate, chain
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import uuid7

import numpy as np
import pandas as pd

from tuner.api.feedback import parse_feedback
from tuner.api.prediction_spool import fill_times
from tuner.api.serving import resolve_selection, validate_ids
from tuner.core.delay import Times
from tuner.core.errors import DataRow, InputError
from tuner.datasets.chunks import Chunk
from tuner.datasets.optional_ids import parse_optional_ids
from tuner.estimators.explanation import BASELINE_COLUMN, Explainer
from tuner.io.parsing.cells import MISSING_TOKENS, format_cell, locate_cell, quote_text
from tuner.io.selection import Selection
from tuner.server.batching import Requests, Results, process_isolated
from tuner.server.payloads import Row
from tuner.server.row_schema import RowSchema, validate_id

if TYPE_CHECKING:
    from tuner.storage.prediction_log import PredictionLog

FEEDBACK_KEYS = "id", "label", "label_time"
_PROBABILITY_PREFIX = "probability_"


class _Scored(NamedTuple):
    """Each field has one entry for each row. The last three are only for the prediction log."""

    ids: list[Any]
    outputs: list[tuple[Any, ...]]
    inputs: Sequence[Row] = ()
    logged_ids: Any = None
    times: Times | None = None


class ServedModel:
    """`estimator` never learns here, so predictions never wait for an update."""

    def __init__(
        self, estimator: Any, log: PredictionLog | None, id: str | None, interval: float
    ) -> None:
        self.estimator, self.log, self._interval = estimator, log, interval
        self._selection = resolve_selection(estimator, [], {"id": id})
        self.schema = RowSchema(estimator, self._selection)
        # The number of rows that it has learned, as in the prediction log.
        self.version = estimator.model_.clock.n_labeled if hasattr(estimator, "history") else 0
        # Such a label needs no parsing, which takes milliseconds for each batch.
        self._typed_classes = {(type(label), label) for label in estimator.task.classes}
        # This also loads the kernels, so that the first request does not.
        blank = self.schema.build_input([self.schema.build_blank_row()])
        self._output_names = [*estimator.predict_columns(blank, interval)]
        self.scalar_names = [n for n in self._output_names if not n.startswith(_PROBABILITY_PREFIX)]
        self.class_names = [
            name.removeprefix(_PROBABILITY_PREFIX)
            for name in self._output_names[len(self.scalar_names) :]
        ]

    def predict_requests(self, requests: Requests) -> Results:
        """Return each request's predictions, once they have been committed to the log."""
        return process_isolated(requests, self._score_rows, self._commit_predictions)

    def explain_rows(self, rows: list[Row], n_reasons: int) -> list[Row]:
        """Return each row's "reasons" and "baseline". Only one thread at a time may call it."""
        schema, explainer = self._explanation_parts
        explanation = explainer.explain(schema.build_input(schema.select_cells(rows)))
        *columns, baselines = (c.tolist() for c in explanation.get_reasons(n_reasons).values())
        pairs = [*zip(columns[::2], columns[1::2], strict=True)]
        return [
            {
                "reasons": [
                    {"column": names[i], "contribution": terms[i]} for names, terms in pairs
                ],
                BASELINE_COLUMN: baseline,
            }
            for i, baseline in enumerate(baselines)
        ]

    def record_feedback_requests(self, requests: Requests) -> Results:
        """Return each request's label outcomes, once they have been committed to the log."""
        log = self.log
        assert log is not None
        return process_isolated(
            requests, self._parse_labels, lambda parsed: log.record_label_outcomes(*parsed)
        )

    @cached_property
    def status_estimator(self) -> Any:
        """A copy, since `status` holds an estimator's lock while it reads the log."""
        return self._copy_estimator()

    @cached_property
    def _explanation_parts(self) -> tuple[RowSchema, Explainer]:
        """Those of a copy, so that predictions do not wait for the estimator's lock."""
        estimator = self._copy_estimator()
        return RowSchema(estimator, self._selection), estimator.build_explainer()

    def _copy_estimator(self) -> Any:
        with self.estimator.lock:
            return deepcopy(self.estimator)

    def _score_rows(self, requests: Requests) -> _Scored:
        schema = self.schema
        cells = [row for rows in requests for row in schema.select_cells(rows)]
        given = [schema.find_id(row, i) for rows in requests for i, row in enumerate(rows)]
        ids = [str(uuid7()) if row_id is None else row_id for row_id in given]
        columns = self.estimator.predict_columns(schema.build_input(cells), self._interval)
        outputs = [*zip(*(column.tolist() for column in columns.values()), strict=True)]
        if self.log is None:
            return _Scored(ids, outputs)
        logged_ids = _normalize_ids(given, ids, str(schema.id_column))
        times = self._parse_times(cells, requests)
        inputs = schema.add_weights(cells, [*chain.from_iterable(requests)])
        return _Scored(ids, outputs, inputs, logged_ids, times)

    def _parse_times(self, cells: list[Row], requests: Requests) -> Times | None:
        if (times := self.estimator.parse_times(cells, is_required=True)) is None:
            return None
        # Other requests must neither fill in a missing time nor make an outlier look usual.
        is_independent = len(times) == len(requests) and not np.isnat(times).any()
        stops = [] if is_independent else [*accumulate(map(len, requests))][:-1]
        return np.concatenate([fill_times(self.estimator, [t]) for t in np.split(times, stops)])

    def _commit_predictions(self, scored: _Scored) -> list[Row]:
        if self.log is not None:
            level = {"interval": self._interval} if "lower" in self._output_names else {}
            self.log.record_rows(
                scored.logged_ids,
                scored.times,
                [[*scored.inputs[0]], [*self._output_names, *level]],
                [[*row.values()] for row in scored.inputs],
                [(*values, *level.values()) for values in scored.outputs],
                self.version,
            )
        keys, n_scalars = ("id", *self.scalar_names), len(self.scalar_names)
        predictions = []
        for row_id, values in zip(scored.ids, scored.outputs, strict=True):
            prediction = dict(zip(keys, (row_id, *values), strict=False))
            if self.class_names:
                probabilities = zip(self.class_names, values[n_scalars:], strict=True)
                prediction["probabilities"] = dict(probabilities)
            predictions.append(prediction)
        return predictions

    def _parse_labels(self, requests: Requests) -> tuple[list[str], list[Any], Times | None]:
        rows = [*chain.from_iterable(requests)]
        for index, row in enumerate(rows):
            _validate_feedback_row(row, index)
        given, labels, label_times = ([row.get(key) for row in rows] for key in FEEDBACK_KEYS)
        has_times = any(time is not None for time in label_times)
        if not has_times and self._typed_classes.issuperset(
            zip(map(type, labels), labels, strict=True)
        ):
            return _normalize_ids(given, given, "id", allow_missing=True), labels, None
        columns: dict[str, list[Any]] = {"id": [*map(format_cell, given)], "label": labels}
        columns |= {"label_time": label_times} if has_times else {}
        selection = Selection(id="id", target="label", label_time="label_time")
        ids, labels, times, n_unlabeled = parse_feedback(
            self.estimator, pd.DataFrame(columns, dtype=object), selection, ()
        )
        if n_unlabeled:
            missing = MISSING_TOKENS.difference(self.class_names)
            texts = enumerate(map(format_cell, columns["label"]))
            index = next((index for index, text in texts if text in missing), 0)
            raise InputError(t"{locate_cell('label', index)} is missing. Leave the row out.")
        return ids, labels, times


def _normalize_ids(
    given: list[Any], ids: list[Any], name: str, allow_missing: bool = False
) -> list[str]:
    """Return `ids` as the log stores them. Integers and generated ones need no parsing."""
    if all(row_id is None or type(row_id) is int for row_id in given):
        return [*map(str, ids)]
    parsed = parse_optional_ids(pd.Series([*map(format_cell, ids)], dtype=object), name)
    validate_ids(Chunk(0, None, None, {}, parsed), Selection(id=name), allow_missing)
    return parsed.tolist()


def _validate_feedback_row(row: Row, index: int) -> None:
    for key in FEEDBACK_KEYS[:2]:
        if row.get(key) is None:
            raise InputError(t"Data row {DataRow(index)} lacks column '{key}'. Give it a value.")
    for key in row.keys() - FEEDBACK_KEYS:
        raise InputError(
            t"Data row {DataRow(index)} has the unknown column {quote_text(key)}. Feedback has "
            t"only {', '.join(FEEDBACK_KEYS)}."
        )
    validate_id(row["id"], "id", index)
