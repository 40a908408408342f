import json

import numpy as np
import pandas as pd
import pytest

from tuner.datasets.block_digests import compute_block_digests, has_grown
from tuner.datasets.source import open_stream


def make_table(seed=0, n_rows=900):
    random = np.random.default_rng(seed)
    columns = {"day": pd.date_range("2024-01-01", periods=n_rows, freq="h")}
    columns |= {"amount": random.normal(size=n_rows).round(2)}
    columns |= {"shop": random.choice(["north", "south"], n_rows)}
    return pd.DataFrame(columns | {"label": random.choice(["yes", "no"], n_rows)})


ROWS = make_table()


def correct_amount(rows):
    return rows.assign(amount=rows.amount.mask(rows.index == 100, 9.0))


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (ROWS, True),
        (ROWS[:601], True),
        (ROWS[300:], True),
        (ROWS[550:700], True),
        (ROWS[300:][::-1], True),
        (correct_amount(ROWS), True),
        (ROWS.rename(columns={"amount": "sum"}), True),
        (ROWS.assign(amount=ROWS.amount.astype(str)), True),
        (ROWS[:500], False),
        (ROWS[100:600], False),
        (correct_amount(ROWS[:600]), False),
        (ROWS[600:], False),
        (ROWS.assign(label=make_table(1).label), False),
        (pd.concat([ROWS[:40], make_table(1)[40:]]), False),
        (make_table(1), False),
        (ROWS[["amount", "label"]], False),
    ],
)
def test_distinguishes_growth_from_other_changes(new, expected):
    landmarks = json.loads(json.dumps(compute_block_digests(open_stream(ROWS[:600]))))
    assert has_grown(open_stream(new), landmarks) is expected


def test_digests_are_small_and_contain_no_cell_values():
    text = json.dumps(compute_block_digests(open_stream(make_table(n_rows=5000))))
    assert len(text) < 1200
    assert not any(cell in text for cell in ("north", "yes", "2024-", "."))


def test_identical_rows_do_not_indicate_growth():
    X, y = np.zeros((300, 2)), np.arange(300) % 2
    assert not has_grown(
        open_stream((X, y)), compute_block_digests(open_stream((X[:200], y[:200])))
    )
