"""The parts that a report's sections are made of."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass

from matplotlib.figure import Figure

from tuner.reporting import plots
from tuner.reporting.tables import Table


@dataclass(frozen=True)
class ReportFigure:
    caption: str
    # Data URIs. `narrow` fits a phone or half a page; a figure with `wide` takes the full width.
    narrow: str
    wide: str | None = None

    @classmethod
    def from_figure(cls, figure: Figure, caption: str) -> ReportFigure:
        return cls(caption, _to_data_uri(figure))

    @classmethod
    def from_responsive_plot(cls, draw: Callable[..., Figure], caption: str) -> ReportFigure:
        return cls(caption, _to_data_uri(draw(width=plots.NARROW)), _to_data_uri(draw()))


# Text is a paragraph.
Block = str | Table | ReportFigure


def _to_data_uri(figure: Figure) -> str:
    # Inside an <img>, an SVG can neither run scripts nor clash with another's ids and styles.
    return "data:image/svg+xml;base64," + b64encode(plots.render_svg(figure).encode()).decode()
