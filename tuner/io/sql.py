"""The rows of a query on SQLite or PostgreSQL, over a read-only connection."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from tuner.core.errors import Failure, InputError, Option
from tuner.io.arrow_types import transpose_rows
from tuner.io.parsing.cells import truncate_text
from tuner.io.raw_table import RawTable, compute_block_row_count, deduplicate_names
from tuner.io.selection import Selection

_CONNECT_TIMEOUT_SECONDS = 10
_MAX_LISTED_TABLES = 20
_SECRET = re.compile(r"password|secret|token|pwd|_key$", re.IGNORECASE)
# Not the FROM of `extract(hour FROM time)`.
_TABLE = re.compile(r"""\bfrom\s+(?:["`\[]?\w+["`\]]?\.)*["`\[]?(\w++)(?!\s*[)(])""", re.IGNORECASE)
_URL_HINT = "Write it as sqlite:///shop.db or postgresql://user@host/database."


def redact_url(address: str, absolute: bool) -> str:
    """Return the URL without its passwords. PGPASSWORD or ~/.pgpass can supply one again."""
    url = parse_url(address)
    if url.drivername == "sqlite" and absolute:
        url = url.set(database=os.path.abspath(str(url.database)))
    query = {key: value for key, value in url.query.items() if not _SECRET.search(key)}
    public = URL.create(url.drivername, url.username, None, url.host, url.port, url.database, query)
    return public.render_as_string()


@contextmanager
def open_table(location: Path | str, selection: Selection) -> Iterator[RawTable]:
    """Start the query on a database's URL, or on a SQLite file. Its rows can be read once."""
    is_path = isinstance(location, Path)
    url = URL.create("sqlite", database=str(location)) if is_path else parse_url(str(location))
    fix = "Check the URL"
    try:
        with _create_read_only_engine(url).connect() as connection:
            fix = "Give one valid SELECT, which writes nothing"
            if not selection.query:
                raise _make_missing_query_error(connection)
            # PostgreSQL's cursors take one statement, so a query cannot end its own transaction.
            options = {"stream_results": True, "no_parameters": True}
            with connection.exec_driver_sql(selection.query, execution_options=options) as result:
                if not result.returns_rows:
                    raise InputError("The query gives no rows. Write one SELECT statement.")
                fields = deduplicate_names(result.keys())

                def iter_blocks(names: list[str]) -> Iterator[pa.RecordBatch]:
                    block_size = selection.count_rows(compute_block_row_count(len(fields)))
                    while rows := result.fetchmany(block_size):
                        yield transpose_rows(rows, fields, names)

                table = _TABLE.search(selection.query)
                name = table[1] if table else Path(url.database or "query").stem
                fix = "The query failed while its rows were fetched. Correct it or the data"
                yield RawTable(name, fields, iter_blocks)
    except DBAPIError as error:
        message = format_database_error(error.orig, url)
        if error.connection_invalidated:
            raise Failure(f"The database connection was lost: {message}. Try again.") from None
        raise InputError(f"The database says: {message}. {fix}.") from None


def parse_url(address: str, role: str = "The database") -> URL:
    """Return the URL of a SQLite file or a PostgreSQL database, with a normalized driver name."""
    # No message repeats the address, since a malformed one may hold a password anywhere.
    try:
        url = make_url(address.strip())
    except ArgumentError, ValueError:
        raise InputError(f"{role} is not a URL. {_URL_HINT}") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        if address.count("@") > 1 + (url.username or "").count("@"):
            raise InputError(f"{role} URL has a second @. In a password, write it as %40.")
        return url.set(drivername="postgresql")
    if url.get_backend_name().startswith(("http", "ftp", "s3", "gs")):
        raise InputError("Nothing is downloaded. Save the file on this machine, and give its path.")
    if url.get_backend_name() != "sqlite":
        raise InputError(f"{role} must be SQLite or PostgreSQL. {_URL_HINT}")
    if url.host or url.username or url.database in (None, "", ":memory:"):
        raise InputError(f"A SQLite URL needs three slashes and a file. {_URL_HINT}")
    return url.set(drivername="sqlite", database=os.path.expanduser(str(url.database)))


def _create_read_only_engine(url: URL) -> Engine:
    if url.drivername == "sqlite":
        path = Path(str(url.database))
        if not path.is_file():
            raise InputError("There is no such file. A full path takes four slashes in a URL.")
        return create_engine("sqlite://", creator=lambda: _open_sqlite(path), poolclass=NullPool)
    try:
        return create_engine(
            url,
            poolclass=NullPool,
            execution_options={"postgresql_readonly": True},
            connect_args={"connect_timeout": _CONNECT_TIMEOUT_SECONDS, "client_encoding": "utf8"},
        )
    except ImportError as error:
        raise InputError(
            f"PostgreSQL needs its driver ({error}). Install tuner's `postgres` extra."
        ) from None


def _open_sqlite(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH and VACUUM INTO make files.
    return connection


def _make_missing_query_error(connection: Connection) -> InputError:
    schema = inspect(connection)
    names = schema.get_table_names() + schema.get_view_names()
    tables = [*map(truncate_text, names[:_MAX_LISTED_TABLES])]
    return InputError(
        t"A database needs {Option('query')}, such as 'SELECT * FROM {(tables or ['sales'])[0]}'. "
        t"Its tables: {', '.join(tables) or 'none'}."
    )


def format_database_error(error: object, url: URL) -> str:
    """Return a driver's error in one line, without the URL's passwords."""
    message = str(error).partition("\nLINE ")[0]  # That line shows the cursor's declaration.
    secrets = [
        v for key, values in url.normalized_query.items() if _SECRET.search(key) for v in values
    ]
    for secret in filter(None, [url.password, *secrets]):
        message = message.replace(secret, "***")
    return truncate_text(" ".join(message.split()).rstrip(".?"), 400)
