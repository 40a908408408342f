"""Choosing the rows and the columns that `predict` writes."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from tuner.api.arguments import validate_integer
from tuner.api.prediction_spool import ScoredChunk
from tuner.core.errors import InputError, Option
from tuner.estimators.explanation import Explainer, Explanation
from tuner.io import arrow_types
from tuner.pipeline.intervals import validate_level


class OutputBuilder:
    """Validates the options of `predict` against a model, and applies them to scored chunks."""

    def __init__(
        self,
        model: Any,
        top: int | None,
        threshold: float | None,
        interval: float | None,
        n_reasons: int | None,
    ) -> None:
        validate_integer("top", top, minimum=1)
        validate_integer("explain", n_reasons, minimum=1)
        task = model.task
        for name, value in (("threshold", threshold), ("interval", interval)):
            if value is not None and name != task.output_option:
                raise InputError(
                    t"{Option(name, value)} does not apply to a {task.name} model. Leave it out."
                )
        if interval is not None:
            validate_level(interval)
        if threshold is not None:
            is_number = isinstance(threshold, Real) and not isinstance(threshold, bool)
            if not (is_number and 0 <= threshold <= 1):
                raise InputError(
                    t"{Option('threshold', threshold)} is not valid: use a number from 0 to 1."
                )
            task.get_rank_column(Option("threshold", threshold))
        self._rank_column = top and task.get_rank_column(Option("top", top))
        self._model, self._top, self._n_reasons = model, top, n_reasons
        self._threshold = threshold
        # The log may have more columns than were requested.
        self._empty_outputs = task.build_columns(task.build_empty_predictions(), interval, None)
        # With `top`, the source's index of each written row, once the last chunk has been read.
        self.top_rows = np.empty(0, np.intp)

    def iter_blocks(
        self, scored: Iterable[ScoredChunk], kept: list[str]
    ) -> Iterator[pa.RecordBatch]:
        """Yield at least one block, so that a source without rows still gives the header."""
        outputs = self._empty_outputs
        if self._n_reasons:
            names = self._explainer.names
            explanation = Explanation(names, np.empty((0, len(names))), np.empty(0))
            outputs = outputs | explanation.get_reasons(self._n_reasons)
        for name in outputs.keys() & kept:
            raise InputError(t"{Option('keep', name)} is also a column of the output. Rename it.")
        blocks = self._iter_top_blocks(scored) if self._top else map(self._build_block, scored)
        empty = dict.fromkeys(kept, pa.array([], pa.string())) | outputs
        yield next(blocks, pa.record_batch(empty))
        yield from blocks

    @cached_property
    def _explainer(self) -> Explainer:
        return self._model.build_explainer()

    def _build_block(self, scored: ScoredChunk, rows: Any = None) -> pa.RecordBatch:
        chunk, outputs = scored
        block = pa.record_batch(chunk.kept | {name: outputs[name] for name in self._empty_outputs})
        block = block if rows is None else block.take(rows)
        if self._n_reasons:
            X = chunk.X if rows is None else chunk.X.take(rows, axis=0)
            reasons = self._explainer.explain(X, self._threshold).get_reasons(self._n_reasons)
            for name, column in reasons.items():
                block = block.append_column(name, pa.array(column))
        return block

    def _iter_top_blocks(self, scored: Iterable[ScoredChunk]) -> Iterator[pa.RecordBatch]:
        """Hold and explain only rows that are among the best so far. A tie goes to the earlier."""
        scores, blocks = np.empty(0), list[pa.RecordBatch]()
        for chunk, outputs in scored:
            n_held, new_scores = len(scores), outputs[str(self._rank_column)]
            scores = np.append(scores, new_scores)
            selected = np.sort(np.argsort(-scores, kind="stable")[: self._top])
            held, rows = selected[selected < n_held], selected[selected >= n_held] - n_held
            scores = scores[selected]
            if len(rows):
                new = self._build_block((chunk, outputs), rows)
                blocks = [_concatenate_blocks([*(block.take(held) for block in blocks), new])]
                self.top_rows = np.append(self.top_rows[held], chunk.first_row + rows)
        order = np.argsort(-scores, kind="stable")
        self.top_rows = self.top_rows[order]
        yield from (block.take(order) for block in blocks)


def _concatenate_blocks(blocks: list[pa.RecordBatch]) -> pa.RecordBatch:
    """A kept column may change its type between chunks."""
    names = blocks[0].schema.names
    columns = (arrow_types.concatenate_chunks([block[name] for block in blocks]) for name in names)
    return pa.record_batch([column.combine_chunks() for column in columns], names)
