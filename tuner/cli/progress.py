"""Progress on standard error: live in a terminal, and periodic lines in a log."""

import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from math import inf
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.text import Text

from tuner.core.text import escape_control_characters

SECONDS_BETWEEN_FRAMES, SECONDS_BETWEEN_LINES = 0.5, 10.0


def format_clock(seconds: float) -> str:
    """
    >>> format_clock(95), format_clock(4000)
    ('1:35', '1:06:40')
    """
    minutes, remainder = divmod(round(max(0, seconds)), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{remainder:02}"
        if minutes >= 60
        else f"{minutes}:{remainder:02}"
    )


def estimate_remaining_seconds(elapsed: float, fraction: float) -> float:
    return elapsed * (1 - fraction) / fraction if fraction else inf


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._live = Live(
            console=self._console, transient=True, auto_refresh=False, redirect_stdout=False
        )
        self._is_live = self._console.is_terminal
        self._shown_at = time.monotonic()
        # Ray and users' estimators print, and standard output is for results.
        self._redirect = redirect_stdout(sys.stderr)

    def __enter__(self) -> Self:
        self._redirect.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()
        self._redirect.__exit__(None, None, None)

    @property
    def is_due(self) -> bool:
        interval = SECONDS_BETWEEN_FRAMES if self._is_live else SECONDS_BETWEEN_LINES
        return time.monotonic() - self._shown_at >= interval

    def make_callback(self, stage: str) -> Callable[[float], None]:
        """Return a function that displays the completed fraction of `stage`."""
        started_at = None

        def report_progress(fraction: float) -> None:
            nonlocal started_at
            started_at = started_at or time.monotonic()
            if self.is_due:
                self.show(
                    stage,
                    fraction,
                    estimate_remaining_seconds(time.monotonic() - started_at, fraction),
                )

        return report_progress

    def show(self, stage: str, fraction: float, seconds_left: float, *details: str) -> None:
        self._shown_at = time.monotonic()
        headline = f"{stage}: {min(1, fraction):.0%}"
        headline += f", {format_clock(seconds_left)} left" if seconds_left < 1e8 else ""
        if not self._is_live:
            summaries = (" ".join(detail.split()) for detail in details[:3])
            self._console.out(
                escape_control_characters("; ".join([headline, *summaries])), highlight=False
            )
            return
        bar = Padding(ProgressBar(1, fraction, width=min(60, self._console.width)), 0)
        lines = (Text(escape_control_characters(detail), no_wrap=True) for detail in details)
        self._live.start()
        self._live.update(Group(Text(headline, style="bold"), bar, *lines), refresh=True)
