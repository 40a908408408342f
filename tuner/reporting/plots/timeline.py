"""The horizontal axis of figures along a stream: its dates if it has any, or else its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from numpy.typing import ArrayLike, NDArray

from tuner.datasets.stream import Stream, Times
from tuner.monitoring.drift_detection import Change
from tuner.reporting.plots.canvas import (
    RED,
    SMALL_FONT_SIZE,
    TEXT_COLOR,
    is_narrow,
    sanitize_label,
    set_count_ticks,
)

_MAX_POINTS = 1500
# More detected changes than this get only their marks, as lines would hide the curves.
_MAX_CHANGE_LINES = 12


@dataclass(frozen=True)
class Timeline:
    n_rows: int
    changes: Sequence[int] = ()
    # Each named part's first row, in order.
    parts: Mapping[str, int] = field(default_factory=dict)
    times: Times | None = None
    detected: Sequence[Change] = ()

    @classmethod
    def from_stream(
        cls, stream: Stream, parts: Mapping[str, int], detected: Sequence[Change] = ()
    ) -> Timeline:
        has_span = stream.times is not None and stream.times[0] < stream.times[-1]
        return cls(len(stream), stream.changes, parts, stream.times if has_span else None, detected)

    @property
    def label(self) -> str:
        return "Rows seen" if self.times is None else ""

    @property
    def ends(self) -> tuple[float, float]:
        return self.to_axis_positions(0), self.to_axis_positions(self.n_rows)

    def to_axis_positions(self, rows_seen: ArrayLike) -> Any:
        """Convert row counts to axis coordinates."""
        if self.times is None:
            return rows_seen
        return date2num(self.times[np.minimum(rows_seen, self.n_rows - 1)])

    def sample_rows(self) -> NDArray[np.intp]:
        """Return row indices that are evenly spaced along the axis."""
        if self.times is None:
            count = min(self.n_rows, _MAX_POINTS)
            return np.linspace(0, self.n_rows - 1, count).round().astype(np.intp)
        positions = np.linspace(*self.ends, _MAX_POINTS)
        return date2num(self.times).searchsorted(positions, side="right") - 1

    def mark_changes(self, axes: Axes) -> list[tuple[Any, str]]:
        """Set up the axis, and return the legend's entries for the changes on it, if any."""
        axes.set_xlim(*self.ends)
        if self.times is None:
            set_count_ticks(axes.xaxis)
        else:
            min_ticks, max_ticks = (2, 6) if is_narrow(axes) else (3, 10)
            locator = AutoDateLocator(minticks=min_ticks, maxticks=max_ticks)
            axes.xaxis.set_major_locator(locator)
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        dashed: dict[str, Any] = {"linewidth": 1.1, "linestyle": (0, (4, 3)), "gapcolor": "white"}
        inside = (row for row in self.changes if 0 < row < self.n_rows)
        lines = [axes.axvline(self.to_axis_positions(row), color=RED, **dashed) for row in inside]
        return [(line, "change") for line in lines[:1]] + self._mark_detected(axes)

    def _mark_detected(self, axes: Axes) -> list[tuple[Any, str]]:
        if not self.detected:
            return []
        positions = self.to_axis_positions([change.row for change in self.detected])
        for position in positions if len(positions) <= _MAX_CHANGE_LINES else ():
            axes.axvline(position, color=TEXT_COLOR, linewidth=0.7, linestyle=":")
        style: dict[str, Any] = {
            "color": TEXT_COLOR,
            "markersize": 5,
            "clip_on": False,
            "zorder": 5,
        }
        y_positions = np.zeros(len(positions))
        (markers,) = axes.plot(
            positions, y_positions, "^", transform=axes.get_xaxis_transform(), **style
        )
        return [(markers, "change detected")]

    def mark_parts(self, axes: Axes) -> None:
        spans = pairwise(map(self.to_axis_positions, [*self.parts.values(), self.n_rows]))
        for index, (name, (start, end)) in enumerate(zip(self.parts, spans, strict=True)):
            if index % 2 == 0:
                axes.axvspan(start, end, color="#F1F1F1", linewidth=0, zorder=0)
            if index == 0 and is_narrow(axes) and len(self.parts) > 2:
                continue  # The warm-up's name would run into the next.
            transform, middle = axes.get_xaxis_transform(), (start + end) / 2
            axes.text(
                middle,
                1.02,
                sanitize_label(name),
                transform=transform,
                ha="center",
                size=SMALL_FONT_SIZE,
            )
