"""Driver liveness locks.

The operating system or PostgreSQL releases a driver's lock when it dies, so another driver takes
over its trials at once, without a heartbeat timeout.
"""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from tuner.storage.database import Database

# After a restart of PostgreSQL, living drivers get this many seconds to take their locks again.
RESTART_GRACE_SECONDS = 10.0


class DriverLock(ABC):
    def __init__(self, database: Database) -> None:
        self.id = secrets.randbits(48)  # Exact in JavaScript, for the dashboard.
        self._database = database

    @staticmethod
    def from_database(database: Database) -> DriverLock:
        return (_FileDriverLock if database.is_sqlite else _SessionDriverLock)(database)

    @abstractmethod
    def __enter__(self) -> Self: ...

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...

    @abstractmethod
    def find_dead_drivers(self, drivers: Iterable[int]) -> set[int]:
        """Return the dead ones among `drivers`. Call it regularly: it also renews this lock."""


class _FileDriverLock(DriverLock):
    def __enter__(self) -> Self:
        self._lock = FileLock(self._get_lock_path(self.id))
        self._lock.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        self._get_lock_path(self.id).unlink(missing_ok=True)

    def find_dead_drivers(self, drivers: Iterable[int]) -> set[int]:
        dead = set()
        for driver in set(drivers) - {self.id}:
            with suppress(Timeout, PermissionError):
                with FileLock(self._get_lock_path(driver), timeout=0):
                    dead.add(driver)
                self._get_lock_path(driver).unlink(missing_ok=True)
        return dead

    def _get_lock_path(self, driver: int) -> Path:
        return Path(f"{self._database.path}.driver-{int(driver)}")


class _SessionDriverLock(DriverLock):
    _session: Connection | None = None
    _grace_deadline = 0.0

    def __enter__(self) -> Self:
        self._database.read(lambda _: self._ensure_lock())
        return self

    def __exit__(self, *_: object) -> None:
        if self._session is not None:
            self._session.invalidate()  # Back in the pool, it would keep the lock.
            self._session.close()
        self._session = None

    def find_dead_drivers(self, drivers: Iterable[int]) -> set[int]:
        others = set(drivers) - {self.id}

        def find(connection: Connection) -> set[int]:
            self._ensure_lock()
            if time.monotonic() < self._grace_deadline:
                return set()
            try_lock = text("SELECT pg_try_advisory_xact_lock(:id)")
            return {driver for driver in others if connection.scalar(try_lock, {"id": driver})}

        return self._database.read(find)

    def _ensure_lock(self) -> None:
        if self._session is not None:
            with suppress(DBAPIError):
                self._session.exec_driver_sql("SELECT 1")
                return
            self.__exit__()
            self._grace_deadline = time.monotonic() + RESTART_GRACE_SECONDS
        self._session = self._database.engine.connect()
        self._session.execution_options(isolation_level="AUTOCOMMIT")
        # The server then notices within a minute if this whole machine vanishes.
        for setting in ("idle = 20", "interval = 10", "count = 3"):
            self._session.exec_driver_sql(f"SET tcp_keepalives_{setting}")
        self._session.execute(text("SELECT pg_advisory_lock(:id)"), {"id": self.id})
