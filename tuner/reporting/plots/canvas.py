"""What all figures share: colors, axes, legends and saving."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
)

from tuner.core.errors import InputError
from tuner.core.text import escape_control_characters
from tuner.io.atomic import validate_output_path, write_atomically

SUFFIXES = (".png", ".svg", ".pdf")

# Okabe and Ito's colors, which stay distinct for color-blind readers.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
BLUE, RED, _GRAY, TEXT_COLOR = COLORS[0], COLORS[-1], "#999999", "#333333"
REFERENCE_STYLE: dict[str, Any] = {"color": "#888888", "linewidth": 0.9, "linestyle": (0, (4, 3))}
SMALL_FONT_SIZE = 9
# In inches: a page's width, and a phone's or half a page's. Text is the same size in both.
WIDE, NARROW = 8.0, 3.7


def validate_plot_path(path: Path) -> None:
    """Reject a path that `save_figure` could not write, before any computation."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"Cannot save a plot as {path}. End the name in .png, .svg or .pdf.")
    validate_output_path(path)


def save_figure(figure: Figure, path: Path) -> None:
    """Write PNG, SVG or PDF, as the suffix says."""
    validate_plot_path(path)
    # Many publishers refuse matplotlib's default Type 3 fonts.
    with write_atomically(path) as temporary_path, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary_path, dpi=200)


def render_svg(figure: Figure) -> str:
    """Return SVG whose text the browser draws, so that labels in any script are legible."""
    text = io.StringIO()
    # Without a salt, its ids would be random.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "tuner"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(text, format="svg", dpi=150, metadata={"Date": None})
    return text.getvalue()


def create_figure(
    height: float, x_label: str, y_label: str, width: float = WIDE
) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=sanitize_label(y_label), axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(_GRAY)
    axes.tick_params(labelsize=SMALL_FONT_SIZE, color=_GRAY)
    axes.grid(axis="y", color="#E8E8E8", linewidth=0.6)
    return figure, axes


def is_narrow(artist: Any) -> bool:
    """Return whether the artist's figure has the narrow layout."""
    return artist.figure.get_figwidth() < WIDE


def sanitize_label(text: object, max_length: int = 40) -> str:
    """Truncate user text to `max_length`, and escape it from mathtext."""
    label = escape_control_characters(text)
    if len(label) > max_length:
        label = f"{label[: max_length // 2]}…{label[1 - max_length // 2 :]}"
    return label.replace("$", r"\$")


def add_legend(figure: Figure, entries: Sequence[tuple[Any, str]]) -> None:
    names = [sanitize_label(name) for _, name in entries]
    max_characters = int(14 * figure.get_figwidth())
    n_columns = max(1, min(len(names), max_characters // (6 + max(map(len, names), default=0))))
    handles = [handle for handle, _ in entries]
    figure.legend(
        handles,
        names,
        loc="outside upper center",
        ncols=n_columns,
        frameon=False,
        fontsize=SMALL_FONT_SIZE,
        handlelength=1.5,
        columnspacing=1.2,
    )


def set_count_ticks(axis: Axis) -> None:
    max_ticks = 4 if is_narrow(axis) or axis.axis_name == "y" else 8  # type: ignore[attr-defined]
    axis.set_major_locator(MaxNLocator(max_ticks, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axis.set_major_formatter("{x:,.0f}")


def set_log_ticks(axes: Axes) -> None:
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 300 * low else (1,), numticks=6))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
