import pytest
from sqlalchemy import text

from tuner.storage import schema
from tuner.storage.database import Database


def write_and_read_study_name(address):
    with Database(address) as database:
        database.create_schema(schema.create_tuner_tables)
        with database.open_optuna_storage() as storage:
            storage.create_new_study([], "año")
        return database.read(lambda db: db.scalar(text("SELECT study_name FROM studies")))


def test_sql_ascii_database_returns_text(postgres):
    address = postgres.create_database("ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
    assert write_and_read_study_name(address) == "año"


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg2", "postgresql+asyncpg"])
def test_accepts_postgresql_url_of_any_driver(postgres, scheme):
    with Database(postgres.create_database().replace("postgresql", scheme)) as database:
        assert database.read(lambda db: db.scalar(text("SELECT 1"))) == 1


def test_expands_tilde_to_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert write_and_read_study_name("sqlite:///~/tuning/studies.db") == "año"
    assert (tmp_path / "tuning/studies.db").exists()
