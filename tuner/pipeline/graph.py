"""Building the graph of feature stages in front of a model's members."""

from collections.abc import Hashable
from dataclasses import replace

from tuner.core.arrays import Matrix
from tuner.core.stages import Stage
from tuner.features.derived import DerivedFeatures
from tuner.features.entity_history import EntityHistory
from tuner.features.layout import FeatureBlock
from tuner.features.moving_average import MovingAverageDeviations
from tuner.learners.base import Context
from tuner.pipeline.member import MemberConfig
from tuner.pipeline.scheduler import Node


class FeatureGraph:
    """Members with equal feature settings share their stages.

    Source 0 is the prepared row, and source i + 1 is the output of `nodes[i]`.
    """

    def __init__(self, context: Context) -> None:
        self.nodes: list[Node] = []
        # By the source that `add_features` returned: the columns that forecast a row's series.
        self.baseline_columns: dict[int, tuple[int, ...]] = {}
        self._context = context
        self._outputs: dict[Hashable, int] = {}

    def add_features(self, config: MemberConfig, n_skipped: int = 0) -> tuple[int, Context]:
        """Return the source of a member's features, and the context that describes its columns.

        The first `n_skipped` columns are not features, and are passed through.
        """
        source, context, history = 0, self._context, config.history
        transform = config.target.target_transform if context.is_regression else None
        blocks = [block for block in context.derived if block.is_entity_input]
        baseline_columns: list[int] = []
        if blocks and history.entities == "on":
            target, start = config.target, context.n_columns
            entity_settings = (
                history.lag_classes,
                history.rate_half_life,
                transform,
                target.periods,
                target.time_step,
            )
            entities = EntityHistory(blocks, start, *entity_settings)
            source = self.add_stage(entities, source, entity_settings)
            added = FeatureBlock("entities", "numbers", start, entities.get_output_width(start))
            context = replace(context, n_columns=added.stop, derived=(*context.derived, added))
            baseline_columns = [start + column for column in entities.find_baseline_columns()]
        if context.derived:
            settings = (
                history.switches,
                config.learner.accepts_hashed,
                history.lag_classes,
                history.rate_half_life,
                transform,
            )
            derived = DerivedFeatures(context.derived, *settings)
            source = self.add_stage(derived, source, settings)
            context = context.derive_output_context(derived)
            baseline_columns = [*map(derived.find_output_column, baseline_columns)]
        if history.moving_average:
            one_hot = {column for block in context.categories for column in range(*block)}
            numeric = sorted(set(range(n_skipped, context.n_columns - context.n_keys)) - one_hot)
            averages = MovingAverageDeviations(numeric, history.moving_average, context.n_keys)
            source = self.add_stage(averages, source, history.moving_average)
            context = replace(context, n_columns=context.n_columns + len(numeric))
        self.baseline_columns[source] = tuple(baseline_columns)
        return source, context

    def add_stage(self, stage: Stage[Matrix], source: int, settings: Hashable) -> int:
        """Return the source that holds the output of `stage`, or of an equal earlier one."""
        key = type(stage), source, settings
        if key not in self._outputs:
            self.nodes.append(Node(stage, source))
            self._outputs[key] = len(self.nodes)
        return self._outputs[key]


def shift_columns(context: Context, offset: int) -> Context:
    """Return the context of rows with `offset` more columns at the start."""
    return replace(
        context,
        n_columns=context.n_columns + offset,
        categories=tuple((start + offset, stop + offset) for start, stop in context.categories),
        derived=tuple(
            block._replace(start=block.start + offset, stop=block.stop + offset)
            for block in context.derived
        ),
    )
