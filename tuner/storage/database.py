"""The SQL database: connections, retried transactions and schema creation."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock
from sqlalchemy import Connection, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError

from tuner.core.errors import Failure, InputError
from tuner.io.sql import format_database_error, parse_url

if TYPE_CHECKING:
    from optuna.storages import RDBStorage

DEFAULT_URL = "sqlite:///storage/studies.db"
# Retry timeouts: for a locked or unreachable database, and for a full disk or a shutdown.
RETRY_TIMEOUT_SECONDS, SHORT_RETRY_TIMEOUT_SECONDS = 600.0, 10.0
_SCHEMA_LOCK = 0x7475_6E65_72  # "tuner"
# Without an encoding, a SQL_ASCII database answers with bytes.
_POSTGRESQL_OPTIONS = {"connect_timeout": 10, "client_encoding": "utf8"}
_SECRET_QUERY_KEYS = ("password", "sslpassword")


class DatabaseFailure(Failure):
    """The database remained unreachable, or is not writable."""


class Database:
    """SQLite stays in its default journal mode, since WAL corrupts files on network drives."""

    def __init__(self, address: str | None = None) -> None:
        self.url = parse_url(
            address or os.environ.get("TUNER_STORAGE") or DEFAULT_URL, "The storage"
        )
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.name = self.url.difference_update_query(_SECRET_QUERY_KEYS).render_as_string()
        # Set by a search, so that a stop request shortens the retry timeout.
        self.is_stopping: Callable[[], bool] = lambda: False
        self.on_wait: Callable[[str], None] = lambda _: None
        self._has_connected = False
        options = {"timeout": 2} if self.is_sqlite else _POSTGRESQL_OPTIONS
        try:
            self.engine = create_engine(self.url, connect_args=options)
        except ImportError as error:
            raise InputError(
                f"PostgreSQL needs its driver ({error}). Install tuner's `postgres` extra."
            ) from None
        if self.is_sqlite:
            self.path = Path(str(self.url.database)).resolve()
            # `_run_transaction` issues BEGIN; the sqlite3 module would defer the write lock.
            event.listen(self.engine, "connect", lambda db, _: setattr(db, "isolation_level", None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.dispose()

    def read[Result](self, operation: Callable[[Connection], Result]) -> Result:
        return self._run_with_retries(lambda: self._run_transaction(operation, "BEGIN"))

    def write[Result](self, operation: Callable[[Connection], Result]) -> Result:
        """Run `operation` in one transaction. It is retried on errors, so must be idempotent."""
        return self._run_with_retries(lambda: self._run_transaction(operation, "BEGIN IMMEDIATE"))

    def erase_deleted_rows(self) -> None:
        """Rewrite a SQLite file, whose free pages keep deleted text, unless it is busy."""
        if self.is_sqlite:
            with suppress(DBAPIError), self.engine.connect() as connection:
                connection.exec_driver_sql("VACUUM")

    def has_table(self, name: str) -> bool:
        """Return whether the table exists, without creating a SQLite file."""
        if self.is_sqlite and not self.path.exists():
            return False
        return self.read(lambda connection: inspect(connection).has_table(name))

    def create_schema(self, create_tables: Callable[[Connection], Any]) -> None:
        if self.is_sqlite:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"Cannot create {self.name}: {error}.") from None

        def create() -> None:
            with self._lock_schema(), self.open_optuna_storage(create=True):
                self._run_transaction(create_tables, "BEGIN IMMEDIATE")

        self._run_with_retries(create)

    @contextmanager
    def open_optuna_storage(self, create: bool = False) -> Iterator[RDBStorage]:
        from optuna.storages import RDBStorage

        connect_args = {"timeout": 30} if self.is_sqlite else _POSTGRESQL_OPTIONS
        options = {"connect_args": connect_args, "pool_pre_ping": not self.is_sqlite}
        address = self.url.render_as_string(hide_password=False)
        try:
            storage = RDBStorage(address, options, skip_table_creation=not create)
        except RuntimeError as error:  # The schema is another Optuna version's.
            raise InputError(
                f"Cannot use {self.name}. {format_database_error(error, self.url)}"
            ) from None
        try:
            yield storage
        finally:
            storage.remove_session()
            storage.engine.dispose()

    @contextmanager
    def _lock_schema(self) -> Iterator[None]:
        if self.is_sqlite:
            with FileLock(f"{self.path}.lock"):
                yield
        else:
            with self.engine.begin() as connection:
                connection.execute(text("SELECT pg_advisory_xact_lock(:id)"), {"id": _SCHEMA_LOCK})
                self._has_connected = True
                yield

    def _run_transaction[Result](
        self, operation: Callable[[Connection], Result], sqlite_begin: str
    ) -> Result:
        with self.engine.begin() as connection:
            self._has_connected = True
            if self.is_sqlite:
                connection.exec_driver_sql(sqlite_begin)
            return operation(connection)

    def _run_with_retries[Result](self, attempt: Callable[[], Result]) -> Result:
        failed_at, backoff = None, 0.05
        while True:
            try:
                return attempt()
            except Exception as error:
                # Optuna wraps the driver's errors in its own.
                db_error = next(
                    (e for e in (error, error.__cause__) if isinstance(e, DBAPIError)), None
                )
                if db_error is None:
                    raise
                reason = format_database_error(db_error.orig, self.url)
                timeout = self._get_retry_timeout(db_error)
            if failed_at is None and timeout:
                self.on_wait(f"Waiting for {self.name}: {reason}")
            failed_at = failed_at or time.monotonic()
            if time.monotonic() - failed_at >= timeout:
                raise DatabaseFailure(f"Cannot use {self.name}: {reason}")
            time.sleep(backoff)
            backoff = min(1.0, 2 * backoff)

    def _get_retry_timeout(self, db_error: DBAPIError) -> float:
        if self.is_sqlite:
            code = getattr(db_error.orig, "sqlite_errorname", "")
            is_transient = code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
            is_disk_full = code.startswith(("SQLITE_FULL", "SQLITE_IOERR"))
        else:
            # No code means that the connection broke; the classes are PostgreSQL's appendix A.
            code = getattr(db_error.orig, "sqlstate", None) or "08"
            is_transient = self._has_connected and code.startswith(("08", "40", "57", "53300"))
            is_disk_full = code.startswith("53")
        if is_transient and not self.is_stopping():
            return RETRY_TIMEOUT_SECONDS
        return SHORT_RETRY_TIMEOUT_SECONDS if is_transient or is_disk_full else 0.0
