import traceback

import pytest
from sqlalchemy import NullPool, create_engine, make_url

from tests.support.sales import SALES
from tuner.core.errors import InputError
from tuner.datasets.source import compute_fingerprint, open_stream
from tuner.io.sources import redact_source

ALL = "SELECT * FROM sales"


@pytest.fixture
def shop(storage):
    SALES.to_sql("sales", create_engine(storage, poolclass=NullPool), index=False)
    return storage


def test_reads_query_rows_and_names_stream_after_table(shop):
    query = (
        "SELECT CAST(amount AS NUMERIC(9, 2)) AS amount, visits, city, churned "
        """FROM "sales" WHERE city NOT LIKE '%:x%';"""
    )
    stream = open_stream(shop, query=query)
    assert (stream.name, compute_fingerprint(stream)) == (
        "sales",
        compute_fingerprint(open_stream(SALES)),
    )
    infinite = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
    assert len(open_stream(shop, query=infinite + "SELECT i % 5, i % 2 FROM n", rows=50)) == 50
    with pytest.raises(InputError, match=r"query=, such as 'SELECT \* FROM sales'"):
        open_stream(shop)
    with pytest.raises(InputError, match="no rows"):
        open_stream(shop, query=f"{ALL} WHERE visits < 0")


def test_connection_is_read_only(shop, tmp_path):
    for query in [
        "DELETE FROM sales RETURNING *",
        "WITH gone AS (DELETE FROM sales RETURNING *) SELECT * FROM gone",
        f"{ALL}; COMMIT; DROP TABLE sales",
        "SELECT * INTO copy FROM sales",
        "SELECT lo_create(0), 1",
        f"ATTACH '{tmp_path}/new.db' AS new",
        f"VACUUM INTO '{tmp_path}/new.db'",
        "PRAGMA journal_mode=WAL",
    ]:
        with pytest.raises(InputError):
            open_stream(shop, query=query)
    assert len(open_stream(shop, query=ALL)) == 60
    assert {path.name for path in tmp_path.iterdir()} <= {"studies.db"}


def test_opens_sqlite_path_without_creating_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(InputError, match="no such file"):
        open_stream("sqlite:///~/shop.db", query=ALL)
    assert not list(tmp_path.iterdir())
    SALES.to_sql("sales", create_engine(f"sqlite:///{tmp_path}/shop.db", poolclass=NullPool))
    for source in ("sqlite:///~/shop.db", tmp_path / "shop.db"):
        assert len(open_stream(source, query=ALL)) == 60


def test_errors_redact_passwords(postgres):
    url = make_url(postgres.create_database())
    location = f"{url.host}:{url.port}/{url.database}"
    assert redact_source(url.render_as_string(False)) == f"postgresql://tuner@{location}"
    for address in [
        f"postgresql+psycopg2://tuner:hunter2@{location}",
        f"postgres://tuner@{location}?password=hunter2",
        f"postgresql://tuner:a@hunter2?b@{location}",
        f"jdbc:postgresql://{location}?password=hunter2",
        f"mysql://tuner:hunter2@{location}",
        "user=tuner password=hunter2",
    ]:
        with pytest.raises(InputError) as raised:
            open_stream(address, query=ALL)
        assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_error_during_fetch_does_not_blame_url(shop):
    query = (
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
        "SELECT abs(-9223372036854775807 - i / 500), i % 2 FROM n"
    )
    with pytest.raises(InputError, match=r"(overflow|out of range).*while its rows were fetched"):
        open_stream(shop, query=query)
