import json

import pytest

from tests.support.sales import SALES, get_labels, join_lines
from tuner.core import limits
from tuner.core.errors import InputError
from tuner.io import json_lines

RECORDS = SALES.to_dict("records")
LINES = [*map(json.dumps, RECORDS)]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(json_lines, "_BLOCK_CHARACTERS", 500)


def test_reads_late_nested_and_mixed_type_keys(read):
    early = [{"doors": 2, "tags": [], **record} for record in RECORDS[:30]]
    late = [{"user": {"age": i % 3}, "doors": "more", **r} for i, r in enumerate(RECORDS[30:])]
    stream = read(
        "\ufeff" + join_lines(*map(json.dumps, early), "", *map(json.dumps, late)), "a.jsonl"
    )
    assert stream.X["doors"].tolist() == ["2"] * 30 + ["more"] * 30
    assert stream.X["user.age"].fillna(-1).tolist() == [-1] * 30 + [0, 1, 2] * 10
    assert get_labels(stream) == SALES["churned"].tolist()
    assert "Left out as lists or raw bytes: tags" in stream.notes


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (join_lines(*LINES, LINES[0][:-5]), "Line 61 is not one JSON object"),
        (join_lines(*LINES[:9], "[1, 2]"), "Line 10 is not one JSON object"),
        (json.dumps(RECORDS), "Line 1.*lines=True"),
        (join_lines(*LINES, json.dumps(RECORDS[0] | {"note": "x"})), "'note'.*target="),
        ("\n", "no rows"),
    ],
    ids=["cut", "list", "array", "late last key", "empty"],
)
def test_rejects_invalid_file_and_names_cause(read, contents, message):
    with pytest.raises(InputError, match=message):
        read(contents, "a.jsonl")


def test_stops_parsing_at_rows_option_or_size_limit(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 30)
    contents = join_lines(*LINES[:20], *["broken"] * 20)
    assert len(read(contents, "a.jsonl", rows=20)) == 20
    with pytest.raises(InputError, match="at most 30 rows"):
        read(contents, "a.jsonl")
