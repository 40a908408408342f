import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tuner.core.errors import InputError
from tuner.datasets.drift import drift_stream

ROWS = np.arange(300)
X, Y, GROUPS = ROWS[:, np.newaxis], ROWS % 2, ROWS // 100


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    order=st.lists(st.integers(0, 2), min_size=2, max_size=5).filter(lambda o: len(set(o)) > 1),
    blend=st.integers(0, 15),
    replicate=st.integers(0, 99),
)
def test_each_row_appears_once_in_segment_order(order, blend, replicate):
    stream = drift_stream(X, Y, GROUPS, order=order, blend=blend, replicate=replicate)
    rows = stream.X[:, 0]
    assert sorted(rows) == list(ROWS[np.isin(GROUPS, order)])
    assert_array_equal(stream.classes[stream.y], Y[rows])
    assert stream.y[0] == 0
    for segment, part in enumerate(np.split(GROUPS[rows], stream.changes)):
        assert set(part[blend if segment else 0 :]) == {order[segment]}


def test_groups_dataframe_by_column():
    table = pd.DataFrame({"x": ROWS / 7, "site": np.array(["b", "c", "a"])[GROUPS]}, ROWS[::-1])
    stream = drift_stream(table, pd.Series(Y, name="odd"), table["site"], name="sites")
    assert (stream.name, stream.kind, stream.selection.target) == ("sites", "user", "odd")
    assert stream.changes == (100, 200)
    assert stream.X["site"].tolist() == sorted(table["site"])
    assert_array_equal(stream.classes[stream.y], np.rint(stream.X["x"] * 7) % 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": GROUPS[:5]}, "one value a row"),
        ({"groups": np.where(ROWS == 7, np.nan, GROUPS)}, "missing in row 8"),
        ({"groups": ROWS * 0}, "two groups"),
        ({"order": [0, 5]}, "Unknown group '5'"),
        ({"blend": 400}, "shorter blend"),
        ({"blend": [1, 2, 3]}, "each of the 2 changes"),
        ({"shares": [1, 0, 1]}, "positive"),
        ({"order": [0, 1, 0], "shares": [1e6, 1, 1]}, "too few rows"),
    ],
)
def test_rejects_invalid_schedule(options, message):
    with pytest.raises(InputError, match=message):
        drift_stream(X, Y, **{"groups": GROUPS, **options})
