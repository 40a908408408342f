"""A classifier that misbehaves on request."""

import os
import signal
import time
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


class Faulty(ClassifierMixin, BaseEstimator):
    """Shows its `fault` whenever `x` is above `above`. Pauses until marked `hurry`."""

    def __init__(self, x=0.0, fault="none", above=0.5, pause=0.0, marks=""):
        self.x, self.fault, self.above, self.pause, self.marks = x, fault, above, pause, marks

    def fit(self, X, y):
        if not Path(self.marks, "hurry").exists():
            time.sleep(self.pause)
        if self.x > self.above:
            self._inject_fault()
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return self.classes_[(X[:, 0] > self.x).astype(int)]

    def _inject_fault(self):
        if self.fault == "die once" and not (mark := Path(self.marks, str(self.x))).exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.fault == "die":
            with Path(self.marks, str(self.x)).open("a") as deaths:
                deaths.write("x")
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.fault == "hang":
            time.sleep(3600)
        elif self.fault == "raise":
            raise ArithmeticError("the real cause")
        elif self.fault == "exhaust memory":
            np.empty(2**60, np.uint8)


def write_faulty_space(directory, x="{ low = 0.0, high = 1.0 }", **fixed):
    """Write a space for the stationary model `custom`, and return its path."""
    lines = ['estimator = "tests.support.faulty.Faulty"', "[params]", f"x = {x}"]
    lines += [f"{name} = {value!r}" for name, value in (fixed | {"marks": str(directory)}).items()]
    (path := directory / "space.toml").write_text("\n".join(lines))
    return path
