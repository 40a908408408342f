"""`mixed.json` holds what format 1 made of `mixed.csv`."""

import json

import pandas as pd
import pytest

from tests.conftest import ROOT
from tests.support.orders import make_orders
from tuner.datasets.source import compute_fingerprint, open_stream
from tuner.features.encoding import Encoding
from tuner.features.migration import is_same_data, rename_encoding_columns

FIXTURES = ROOT / "tests/fixtures/format_1"
STORED = json.loads((FIXTURES / "mixed.json").read_text())
OLD = Encoding.from_dict(STORED["encoding"])
TABLE = pd.read_csv(FIXTURES / "mixed.csv", dtype=str, keep_default_na=False)


def test_old_encoding_reproduces_its_output():
    assert OLD.to_dict() == STORED["encoding"]
    for rows in (open_stream(FIXTURES / "mixed.csv").X, pd.concat([TABLE] * 2)):
        assert OLD.transform(rows)[:30].tolist() == STORED["encoded"]


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.rename(columns={"version": "plan", "plan": "version", "x": "z"}),
        TABLE.drop(columns="note"),
    ],
)
def test_old_study_matches_rows_with_renamed_columns(table):
    stream, stored = open_stream(table), STORED["fingerprint"]
    assert compute_fingerprint(stream) != stored
    assert is_same_data(stream, stored, OLD)
    assert (
        rename_encoding_columns(OLD, stream, stored).transform(table).tolist() == STORED["encoded"]
    )


def test_old_study_rejects_other_rows():
    for table in (TABLE[:-1], TABLE.assign(x="word"), TABLE.drop(columns="x")):
        assert not is_same_data(open_stream(table), STORED["fingerprint"], OLD)


def test_encoding_follows_renamed_columns():
    table = make_orders(600, 250)
    stream = open_stream(table)
    encoding, stored = Encoding.from_stream(stream, "standard"), compute_fingerprint(stream)
    assert rename_encoding_columns(encoding, stream, stored) == encoding
    swapped = table.rename(columns={"merchant": "note", "note": "merchant", "placed_at": "t"})
    assert is_same_data(open_stream(swapped), stored, encoding)
    renamed = rename_encoding_columns(encoding, open_stream(swapped), stored)
    assert (renamed.transform(swapped) == encoding.transform(table)).all()
