"""The interface to the parts of a report that depend on the task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from tuner.estimators.configuration import Configuration
from tuner.metrics.measures import PredictionMetrics
from tuner.reporting.plots import Timeline
from tuner.reporting.report.blocks import Block
from tuner.reporting.report.content import ReportRun


@dataclass(frozen=True)
class Presenter(ABC):
    errors_heading: ClassVar[str]

    run: ReportRun

    @property
    @abstractmethod
    def loss_name(self) -> str:
        """The loss by which permutation importance is measured."""

    @abstractmethod
    def build_stream_blocks(self, timeline: Timeline) -> list[Block]:
        """Return what follows the rolling score."""

    @abstractmethod
    def build_error_blocks(
        self, metrics: PredictionMetrics, configuration: Configuration
    ) -> list[Block]:
        """Return the analysis of the held-out rows, which `metrics` measures."""
