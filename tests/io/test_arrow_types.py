from datetime import datetime

from tuner.io.arrow_types import build_column, concatenate_chunks

TEXTS = ["2025-04-05T09:00:00+11:00", "2025-04-07T09:00:00+10:00"]
TIMES = [*map(datetime.fromisoformat, TEXTS)]


def test_mixed_offsets_keep_wall_clock_times():
    assert build_column([*TIMES, None]).to_pylist() == [*TEXTS, None]
    cells = concatenate_chunks([build_column([time]) for time in TIMES]).to_pylist()
    assert [datetime.fromisoformat(cell).isoformat() for cell in cells] == TEXTS
