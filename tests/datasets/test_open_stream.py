import numpy as np
import pandas as pd
import pytest

from tuner.core.errors import InputError
from tuner.datasets.source import compute_fingerprint, open_stream

X = np.random.default_rng(0).normal(size=(120, 2))
Y = np.arange(120) % 2
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y})


def test_fingerprint_is_independent_of_source_format():
    sources = [
        (X, Y),
        (X.tolist(), Y.tolist()),
        (np.asfortranarray(X, np.float32), Y[:, np.newaxis].astype(float)),
        (TABLE[["a", "b"]], TABLE["y"]),
        (TABLE[["a", "b"]], TABLE[["y"]]),
        (TABLE[["a", "b"]].to_dict("records"), TABLE["y"].astype("category")),
        TABLE,
        TABLE.convert_dtypes(),
        open_stream(TABLE),
    ]
    assert len({compute_fingerprint(open_stream(source)) for source in sources}) == 1


def test_fingerprint_depends_on_content():
    nudged = X.copy()
    nudged[-1, -1] += 1e-4
    sources = [(X, Y), (nudged, Y), (X, np.sort(Y)), (X[::-1], Y), (X[:, ::-1], Y), (X[1:], Y[1:])]
    assert len({compute_fingerprint(open_stream(source)) for source in sources}) == len(sources)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([2.0, 1.0], [2, 1]),
        (["2", "1"], ["2", "1"]),
        (["None", "some"], ["None", "some"]),
        ([True, False], [True, False]),
        ([1.5, 0.5], [1.5, 0.5]),
        ([2**60 + 1, 2**60], [2**60 + 1, 2**60]),
    ],
)
@pytest.mark.parametrize("form", [list, np.array, pd.Series])
def test_preserves_label_type(labels, classes, form):
    stream = open_stream((X, form(labels * 60)))
    assert repr(stream.classes.tolist()) == repr(classes)
    assert stream.y.tolist() == Y.tolist()


def test_head_keeps_only_drifts_and_classes_in_range():
    assert open_stream("sea-concepts", rows=25_000).changes == (12_500,)
    for source in ("sea-concepts", TABLE, (X, Y)):
        head = open_stream(source, rows=1)
        assert (len(head.X), head.y.tolist(), len(head.classes)) == (1, [0], 1)
    assert len(open_stream(TABLE, rows=999)) == 120


def test_does_not_modify_input_table():
    table = TABLE.astype({"a": str})
    assert open_stream(table).X["a"].tolist() == TABLE["a"].tolist()
    assert table.equals(TABLE.astype({"a": str}))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("mnist-abrubt", {}, "Did you mean 'mnist-abrupt'"),
        ("absent.csv", {}, "no file absent.csv"),
        ("/dev/null", {}, "a device"),
        ("stagger", {"target": "size"}, "target=.*built-in"),
        ("stagger", {"drop": ["size"]}, "drop=.*built-in"),
        ("stagger", {"rows": 0}, "from 1 up"),
        (TABLE, {"replicate": 1}, "only built-in"),
        (TABLE, {"target": "y", "drop": "y"}, "cannot be dropped"),
        (TABLE, {"drop": ["a", "b"]}, "at least one other"),
        (TABLE.set_axis(["a", "a", "y"], axis=1), {}, "2 columns are named 'a'"),
        ((TABLE, TABLE["y"]), {}, "still holds the label"),
        (X, {}, r"tuple \(X, y\)"),
        ((X, Y[1:]), {}, "X has 120 rows and y has 119"),
        ((X[:, 0], Y), {}, "Reshape"),
        (([[1, 2], [3]], [0, 1]), {}, "differ in length"),
        ((X, X[:, 0]), {"task": "classification"}, "looks continuous"),
        ((X, [f"c{i}" for i in range(120)]), {}, "limit is 100"),
        ((X, [np.nan, None] * 60), {}, "missing in every row"),
        ((X, ["a", None] * 60), {}, "one class"),
        (pd.DataFrame(), {}, "no rows"),
        (TABLE[:0], {}, "no rows"),
        ((TABLE[:0].drop(columns="y"), []), {}, "no rows"),
        (TABLE, {"use": "c"}, "Unknown column 'c'"),
        (TABLE, {"use": "a", "drop": "a"}, "both dropped and to be used"),
        (TABLE, {"time": "y", "target": "y"}, "cannot be time='y'"),
        ("stagger", {"categorical": "size"}, "categorical=.*built-in"),
        ((X * 1e39, Y), {}, "finite"),
        ((np.zeros((2, 10_001)), [0, 1]), {}, "limit is 10,000"),
    ],
)
def test_rejects_invalid_source(source, options, message):
    with pytest.raises(InputError, match=message):
        open_stream(source, **options)
