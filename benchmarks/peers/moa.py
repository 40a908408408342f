"""Prequential evaluation with a CapyMOA classifier."""

from pathlib import Path
from tempfile import TemporaryDirectory

from capymoa.evaluation import prequential_evaluation
from capymoa.stream import ARFFStream

from benchmarks.timing import time_call


def _write_arff(path, X, y):
    header = "".join(f"@attribute x{column} numeric\n" for column in range(X.shape[1]))
    classes = ",".join(map(str, range(y.max() + 1)))
    rows = "".join(f"{','.join(map(str, row))},{label}\n" for row, label in zip(X, y, strict=True))
    path.write_text(f"@relation rows\n{header}@attribute class {{{classes}}}\n@data\n{rows}")


def run_prequential(classifier, X, y, repeats=3):
    """Return the seconds and accuracy of the quickest run. `classifier` is called with a schema."""

    def compute_accuracy(source):
        # With a stream of MOA's own, the whole loop runs in Java.
        source.restart()
        learner = classifier(source.get_schema())
        return prequential_evaluation(source, learner, window_size=len(y)).accuracy() / 100

    with TemporaryDirectory() as directory:
        _write_arff(path := Path(directory, "rows.arff"), X, y)
        source = ARFFStream(str(path))
        return min(time_call(lambda: compute_accuracy(source)) for _ in range(repeats))
