"""The critical-difference diagram."""

from matplotlib.figure import Figure

from tuner.evaluation.comparison.streams import StreamsComparison
from tuner.reporting.plots.canvas import (
    BLUE,
    RED,
    SMALL_FONT_SIZE,
    TEXT_COLOR,
    create_figure,
    sanitize_label,
)

_LINE_HEIGHT_INCHES = 0.24


def plot_critical_difference(comparison: StreamsComparison) -> Figure:
    """Plot mean ranks, joining contenders that do not differ significantly with a bar."""
    standings, groups = comparison.standings, _find_cliques(comparison)
    n_contenders, n_left = len(standings), (len(standings) + 1) // 2
    first_label_y = 0.6 * len(groups) + 1
    depth, top = first_label_y + n_left - 0.4, -2.8 if comparison.critical_difference else -1.4
    label = f"Mean rank in {comparison.metric} over {len(comparison.streams)} streams; 1 is best"
    figure, axes = create_figure(0.5 + _LINE_HEIGHT_INCHES * (depth - top), label, "")
    end = max(n_contenders, 1 + (comparison.critical_difference or 0))
    axes.set(xlim=(0.95, end + 0.05), ylim=(depth, top), yticks=[], xticks=[])
    axes.spines[:].set_visible(False)
    axes.plot([1, n_contenders], [0, 0], color=TEXT_COLOR, linewidth=1)
    for rank in range(1, n_contenders + 1):
        axes.plot([rank, rank], [0, -0.25], color=TEXT_COLOR, linewidth=1)
        axes.text(rank, -0.4, str(rank), ha="center", va="bottom", fontsize=SMALL_FONT_SIZE)
    for index, result in enumerate(standings):
        is_left = index < n_left
        edge, line = (
            (1, first_label_y + index)
            if is_left
            else (n_contenders, first_label_y + n_contenders - 1 - index)
        )
        axes.plot([result.mean_rank] * 2 + [edge], [0, line, line], color=BLUE, linewidth=1)
        axes.annotate(
            f"{sanitize_label(result.name, 30)} ({result.mean_rank:.2f})",
            (edge, line),
            (-5 if is_left else 5, 0),
            textcoords="offset points",
            ha="right" if is_left else "left",
            va="center",
        )
    for line, (first, last) in enumerate(groups, 1):
        ends = standings[first].mean_rank, standings[last].mean_rank
        axes.plot(ends, [0.6 * line] * 2, color=TEXT_COLOR, linewidth=4, solid_capstyle="round")
    if difference := comparison.critical_difference:
        axes.plot([1, 1 + difference], [-1.7, -1.7], color=RED, marker="|")
        text = f"critical difference {difference:.2f}"
        axes.text(
            1 + difference / 2, -1.95, text, ha="center", va="bottom", fontsize=SMALL_FONT_SIZE
        )
    return figure


def _find_cliques(comparison: StreamsComparison) -> list[tuple[int, int]]:
    """Return the first and last index of each maximal run with no significant pair."""
    names = [result.name for result in comparison.standings]
    last_of_run = {
        names.index(p.first): names.index(p.second) for p in comparison.pairs if not p.significant
    }
    groups: list[tuple[int, int]] = []
    for first, last in last_of_run.items():
        if not groups or last > groups[-1][1]:
            groups.append((first, last))
    return groups
