"""One measured comparison."""

from dataclasses import dataclass


@dataclass
class Ratio:
    work: str
    peer: str
    ours_seconds: float
    peer_seconds: float
    target: float
    note: str = ""

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.ours_seconds
