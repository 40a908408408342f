import numpy as np
import pandas as pd
import pytest
from sqlalchemy import NullPool, create_engine

from tests.support.sales import get_labels
from tuner.datasets.source import compute_fingerprint, open_stream

N_ROWS, N_UNLABELED = 150, 10
RNG = np.random.default_rng(0)
SECONDS = np.sort(RNG.choice(np.arange(1, 5 * 86_400), N_ROWS, replace=False)) * (
    np.arange(N_ROWS) > 0
)
PAYMENTS = pd.DataFrame(
    {
        "payment": 10**6 + np.arange(N_ROWS),
        "paid_at": pd.Timestamp("2026-01-01") + pd.to_timedelta(SECONDS, unit="s"),
        "shop": RNG.choice([f"s{i:03}" for i in range(60)], N_ROWS),
        "trade": RNG.choice([4111, 5411, 7995], N_ROWS),
        "country": RNG.choice(["US", "NA", "FR"], N_ROWS),
        "amount": RNG.lognormal(3, 1, N_ROWS).round(2),
        "note": [" ".join(RNG.choice(["gift", "card", "fuel", "rent"], 5)) for _ in range(N_ROWS)],
        "fraud": pd.array(
            [*RNG.integers(0, 2, N_ROWS - N_UNLABELED), *[None] * N_UNLABELED], "Int64"
        ),
    }
)


def write_daily_files(table, path):
    path.mkdir()
    for number, (_, rows) in enumerate(table.groupby(table["paid_at"].dt.date, sort=False)):
        rows.to_parquet(path / f"{number}.parquet", index=False)


def write_database(table, path):
    table.to_sql("payments", create_engine(f"sqlite:///{path}", poolclass=NullPool), index=False)


WRITERS = {
    "payments.csv": lambda table, path: table.to_csv(path, index=False),
    "payments.xlsx": lambda table, path: table.to_excel(path, index=False),
    "payments.jsonl": lambda table, path: table.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "payments": write_daily_files,
    "warehouse.db": write_database,
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("categorical", [None, "trade"])
def test_every_source_gives_the_same_stream(tmp_path, name, step, categorical):
    WRITERS[name](PAYMENTS[::step], tmp_path / name)
    query = "SELECT * FROM payments" if name.endswith(".db") else None
    stream = open_stream(tmp_path / name, query=query, categorical=categorical)
    labeled = PAYMENTS[:-N_UNLABELED]
    assert (stream.name, len(stream.unlabeled.X)) == ("payments", N_UNLABELED)
    assert repr(get_labels(stream)) == repr(labeled["fraud"].tolist())
    assert (stream.times == labeled["paid_at"]).all()
    assert stream.X["amount"].tolist() == labeled["amount"].tolist()
    assert compute_fingerprint(stream) == compute_fingerprint(
        open_stream(PAYMENTS, categorical=categorical)
    )
