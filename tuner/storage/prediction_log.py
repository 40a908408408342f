"""The prediction log: what a deployed model predicted for each id, and the labels that followed.

Any number of processes may write to it. A label is committed here with a sequence number before it
is learned, and the model file stores the last number that it has learned. So a crash between the
two writes leaves only labels that the next learner reads again.
"""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple, Self
from uuid import uuid4

import numpy as np
import pandas as pd
from sqlalchemy import Connection, Row, asc, bindparam, desc, func, select
from sqlalchemy.dialects import postgresql, sqlite

from tuner.core.arrays import iter_slices
from tuner.core.delay import NO_TIME, Times
from tuner.core.errors import InputError, Option
from tuner.io.sql import parse_url, redact_url
from tuner.storage.database import Database
from tuner.storage.log_rows import Layout, LoggedRows, dump_json, load_rows, load_times, to_rows
from tuner.storage.log_schema import lineages, metadata, predictions

# Of each lineage. Older rows are deleted, unless they have a label that is not yet learned.
MAX_LOGGED_ROWS = 10_000_000
# Bounds how long a writer holds the lock, and the number of parameters in a statement.
_TRANSACTION_ROW_COUNT = 10_000
_MAX_SAMPLE_ROWS = 10_000
_SCHEMA_LOCK = int.from_bytes(b"tunerlog")
_COLUMNS = predictions.c
_LOADED = [
    _COLUMNS[name]
    for name in ("id", "time", "model_version", "label", "label_time", "layout", "outputs")
]


class LabelCounts(NamedTuple):
    """Labels by outcome: a row's first, equal to its logged one, different, or without a row."""

    matched: int = 0
    duplicate: int = 0
    corrected: int = 0
    unknown: int = 0


class PredictionLog:
    """One model `lineage`'s rows in SQLite or PostgreSQL. Only predictions create a database."""

    def __init__(self, url: str, lineage: str, notify: Callable[[str], None] = lambda _: None):
        if not isinstance(url, str) or not url.strip():
            raise InputError(t"{Option('log')} needs a URL, such as sqlite:///predictions.db.")
        parse_url(url, "The log")
        self._database, self._lineage = Database(url), lineage
        self._database.on_wait = notify
        self._has_tables = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.engine.dispose()

    def prepare_for_serving(self) -> None:
        """Create the tables now, and shorten the retry timeout, since clients are waiting."""
        self._database.is_stopping = lambda: True
        self._write(lambda *_: None)

    @property
    def name(self) -> str:
        """The URL without its passwords."""
        return self._database.name

    @property
    def public_url(self) -> str:
        """The URL to store: without passwords, and with a SQLite file's absolute path."""
        return redact_url(self._database.url.render_as_string(), absolute=True)

    def record_predictions(
        self,
        ids: Sequence[str],
        times: Times | None,
        inputs: pd.DataFrame,
        outputs: pd.DataFrame,
        model_version: int,
    ) -> int:
        """Log the rows whose ids are new, and return their number. A missing time is now."""
        layout = [[*map(str, inputs.columns)], [*map(str, outputs.columns)]]
        return self.record_rows(
            ids, times, layout, to_rows(inputs), to_rows(outputs), model_version
        )

    def record_rows(
        self,
        ids: Sequence[str],
        times: Times | None,
        layout: Layout,
        inputs: Sequence[Sequence[Any]],
        outputs: Sequence[Sequence[Any]],
        model_version: int,
    ) -> int:
        """As `record_predictions`, for rows of cells whose columns `layout` names."""
        now, n_logged = time.time_ns(), 0
        stamps = [now if stamp is None else stamp for stamp in _to_integers(times, len(ids))]
        for part in iter_slices(len(ids), _TRANSACTION_ROW_COUNT):
            texts = map(dump_json, inputs[part]), map(dump_json, outputs[part])
            rows = [*zip(ids[part], stamps[part], *texts, strict=True)]
            n_logged += self._write(_insert_predictions, rows, layout, model_version)
        return n_logged

    def record_labels(
        self, ids: Sequence[str], labels: Sequence[Any], label_times: Times | None = None
    ) -> LabelCounts:
        """Attach validated labels to logged rows. A correction keeps its row's sequence number."""
        if self._find_lineage() is None:
            return LabelCounts(unknown=len(ids))
        return LabelCounts(**Counter(self.record_label_outcomes(ids, labels, label_times)))

    def record_label_outcomes(
        self, ids: Sequence[str], labels: Sequence[Any], label_times: Times | None = None
    ) -> list[str]:
        """As `record_labels`, but return each label's field of `LabelCounts`."""
        rows = zip(ids, map(dump_json, labels), _to_integers(label_times, len(ids)), strict=True)
        parts = batched(rows, _TRANSACTION_ROW_COUNT, strict=False)
        return [outcome for part in parts for outcome in self._write(_update_labels, part)]

    def acknowledge_labels(self, log_id: str, sequence: int) -> None:
        """Allow retention to delete labels up to `sequence`. Call it after the model is saved."""

        def update(connection: Connection, lineage: Row[Any]) -> None:
            _update_lineage(connection, lineage, learned_label_sequence=sequence)
            _delete_expired_rows(connection, lineage, lineage.last_position, sequence)

        if (cursor := self.get_label_cursor()) and cursor[0] == log_id:
            self._write(update)

    def get_label_cursor(self) -> tuple[str, int] | None:
        """Return the log's id and its last label's sequence number, or None if it has no rows."""
        lineage = self._find_lineage()
        return None if lineage is None else (lineage.log_id, lineage.last_label_sequence)

    def get_time_range(self) -> tuple[np.datetime64, np.datetime64] | None:
        """Return the times of the oldest and of the newest row."""
        bounds = [self._select([bound(_COLUMNS.time)]) for bound in (func.min, func.max)]
        if not bounds[0] or bounds[0][0][0] is None:
            return None
        return np.datetime64(bounds[0][0][0], "ns"), np.datetime64(bounds[1][0][0], "ns")

    def read_rows(
        self,
        start: np.datetime64 | None = None,
        stop: np.datetime64 | None = None,
        limit: int | None = None,
        with_inputs: bool = False,
    ) -> LoggedRows:
        """Return the rows with `start <= time < stop`, or the newest `limit`, oldest first."""
        records = self._select(
            [*_LOADED, *[_COLUMNS.inputs] * with_inputs],
            *_build_time_conditions(start, stop),
            order=[_COLUMNS.time.desc(), _COLUMNS.position.desc()],
            limit=limit,
        )
        return self._load(records[::-1])

    def count_rows(
        self, start: np.datetime64 | None = None, stop: np.datetime64 | None = None
    ) -> tuple[int, int]:
        """Return how many rows have `start <= time < stop`, and how many of those have a label."""
        counts = [func.count(), func.count(_COLUMNS.label_sequence)]
        n_rows, n_labeled = (
            self._select(counts, *_build_time_conditions(start, stop)) or [(0, 0)]
        )[0]
        return n_rows, n_labeled

    def get_label_bounds(self, after: int, last: int) -> Times | None:
        """Return the oldest time, newest time and latest label time of `iter_labeled_rows`."""
        # Adding 0 keeps the database from scanning the index of times for the first match.
        bounds = [func.min(_COLUMNS.time + 0), func.max(_COLUMNS.time + 0)]
        conditions = _COLUMNS.label_sequence > after, _COLUMNS.label_sequence <= last
        found = self._select([*bounds, func.max(_COLUMNS.label_time)], *conditions)
        return load_times(found[0]) if found and found[0][0] is not None else None

    def sample_rows(self, oldest: np.datetime64, newest: np.datetime64) -> LoggedRows:
        """Return a bounded, even sample of a period and of at least as many rows before it."""
        conditions = _build_time_conditions(oldest, newest + np.timedelta64(1, "ns"))
        ends = [
            position
            for direction in (asc, desc)
            for (position,) in self._select(
                [_COLUMNS.position],
                *conditions,
                order=[direction(_COLUMNS.time), direction(_COLUMNS.position)],
                limit=1,
            )
        ]
        first, last = min(ends, default=0), max(ends, default=0)
        first = max(0, first - max(last - first, _MAX_SAMPLE_ROWS // 4))
        positions = range(last, first, -1 - (last - first) // _MAX_SAMPLE_ROWS)
        rows = self._select(_LOADED, _COLUMNS.position.in_(positions))
        stop = _to_integers(np.array([newest]), 1)[0]
        return self._load([row for row in rows if row.time <= stop])

    def iter_labeled_rows(
        self, after: int, last: int, progress: Callable[[float], None] = lambda _: None
    ) -> Iterator[LoggedRows]:
        """Yield the rows with `after < label sequence <= last`, with inputs, oldest first."""
        sequence = _COLUMNS.label_sequence
        order = [_COLUMNS.time, _COLUMNS.position]
        # Sorted here, since the database might scan the index of times to avoid a sort.
        found = sorted(map(tuple, self._select(order, sequence > after, sequence <= last)))
        positions = (position for _, position in found)
        for index, part in enumerate(batched(positions, _TRANSACTION_ROW_COUNT, strict=False)):
            columns = [_COLUMNS.position, *_LOADED, _COLUMNS.inputs]
            records = {row[0]: row[1:] for row in self._select(columns, order[1].in_(part))}
            yield self._load([records[position] for position in part])
            progress((index * _TRANSACTION_ROW_COUNT + len(part)) / len(found))

    def _load(self, records: Sequence[Any]) -> LoggedRows:
        lineage = self._find_lineage()  # After the records, so that it has all their layouts.
        return load_rows(records, json.loads(lineage.layouts) if lineage else [])

    def _find_lineage(self) -> Row[Any] | None:
        self._has_tables = self._has_tables or self._database.has_table(predictions.name)
        if not self._has_tables:
            return None
        query = select(lineages).where(lineages.c.name == self._lineage)
        return self._database.read(lambda connection: connection.execute(query).first())

    def _select(
        self, columns: list[Any], *conditions: Any, order: Any = (), limit: int | None = None
    ) -> Sequence[Any]:
        if (lineage := self._find_lineage()) is None:
            return []
        query = select(*columns).where(_COLUMNS.lineage_id == lineage.lineage_id, *conditions)
        query = query.order_by(*order).limit(limit)
        return self._database.read(lambda connection: connection.execute(query).all())

    def _write[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Run `work(connection, lineage, *arguments)` in a transaction that locks the lineage."""
        if not self._has_tables:
            self._database.write(_create_tables)
            self._has_tables = True
        query = select(lineages).where(lineages.c.name == self._lineage).with_for_update()

        def run(connection: Connection) -> Result:
            if (lineage := connection.execute(query).first()) is None:
                insert = (sqlite if self._database.is_sqlite else postgresql).insert(lineages)
                values = {"name": self._lineage, "log_id": uuid4().hex}
                connection.execute(insert.on_conflict_do_nothing(), values)
                lineage = connection.execute(query).one()
            return work(connection, lineage, *arguments)

        return self._database.write(run)


def _create_tables(connection: Connection) -> None:
    if connection.dialect.name == "postgresql":  # SQLite's transaction excludes other writers.
        connection.execute(select(func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
    metadata.create_all(connection)


def _insert_predictions(
    connection: Connection, lineage: Row[Any], rows: list[Any], layout: Any, model_version: int
) -> int:
    layouts = json.loads(lineage.layouts)
    layouts += [layout] * (layout not in layouts)
    query = select(_COLUMNS.id).where(*_build_id_conditions(lineage, rows))
    logged, position, new = set(connection.scalars(query)), lineage.last_position, []
    shared = {"lineage_id": lineage.lineage_id, "model_version": model_version}
    shared["layout"] = layouts.index(layout)
    for row_id, stamp, inputs, outputs in rows:
        if row_id not in logged:
            logged.add(row_id)
            position += 1
            values = {"id": row_id, "time": stamp, "inputs": inputs, "outputs": outputs}
            new.append({**shared, **values, "position": position})
    if new:
        connection.execute(predictions.insert(), new)
        _update_lineage(connection, lineage, last_position=position, layouts=dump_json(layouts))
        _delete_expired_rows(connection, lineage, position, lineage.learned_label_sequence)
    return len(new)


def _update_labels(connection: Connection, lineage: Row[Any], rows: Sequence[Any]) -> list[str]:
    names = "id", "position", "label", "label_time", "label_sequence"
    query = select(*(_COLUMNS[name] for name in names)).where(*_build_id_conditions(lineage, rows))
    logged = {row_id: values for row_id, *values in connection.execute(query)}
    outcomes = []
    # Starting from the clock, a log restored from a backup reuses no number that a model has seen.
    last_sequence, changed = max(lineage.last_label_sequence, time.time_ns() // 1000), {}
    for row_id, label, label_time in rows:
        if row_id not in logged:
            outcomes.append("unknown")
            continue
        position, old_label, old_time, sequence = logged[row_id]
        is_superseded = None not in (label_time, old_time) and label_time < old_time
        if label == old_label or is_superseded:
            outcomes.append("duplicate")
            continue
        outcomes.append("corrected" if sequence else "matched")
        if not sequence:
            sequence = last_sequence = last_sequence + 1
        logged[row_id] = changed[row_id] = [position, label, label_time, sequence]
    if changed:
        update = predictions.update().where(
            _COLUMNS.lineage_id == lineage.lineage_id, _COLUMNS.position == bindparam("row")
        )
        keys = "row", *names[2:]
        connection.execute(update, [dict(zip(keys, row, strict=True)) for row in changed.values()])
        if "matched" in outcomes:
            _update_lineage(connection, lineage, last_label_sequence=last_sequence)
    return outcomes


def _update_lineage(connection: Connection, lineage: Row[Any], **values: Any) -> None:
    connection.execute(lineages.update().where(lineages.c.lineage_id == lineage.lineage_id), values)


def _delete_expired_rows(
    connection: Connection, lineage: Row[Any], last_position: int, learned_sequence: int
) -> None:
    if last_position > MAX_LOGGED_ROWS:
        delete = predictions.delete().where(
            _COLUMNS.lineage_id == lineage.lineage_id,
            _COLUMNS.position <= last_position - MAX_LOGGED_ROWS,
            func.coalesce(_COLUMNS.label_sequence, 0) <= learned_sequence,
        )
        connection.execute(delete)


def _build_id_conditions(lineage: Row[Any], rows: Sequence[Any]) -> list[Any]:
    return [_COLUMNS.lineage_id == lineage.lineage_id, _COLUMNS.id.in_({row[0] for row in rows})]


def _build_time_conditions(start: np.datetime64 | None, stop: np.datetime64 | None) -> list[Any]:
    first, last = _to_integers(np.array([start, stop], "M8[ns]"), 2)
    conditions = [] if first is None else [_COLUMNS.time >= first]
    return conditions + ([] if last is None else [_COLUMNS.time < last])


def _to_integers(times: Times | None, n_rows: int) -> list[int | None]:
    if times is None:
        return [None] * n_rows
    stamps = times.astype("M8[ns]").view(np.int64).tolist()
    return [None if stamp == NO_TIME else stamp for stamp in stamps]
