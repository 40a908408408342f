"""A throwaway PostgreSQL server on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg


def find_postgres_directory():
    """Return the directory of the server's programs, or None."""
    paths = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return next((Path(path).resolve().parent for path in paths if path), None)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Postgres:
    def __enter__(self):
        self.password, self.port = f"pw{secrets.token_hex(8)}", find_free_port()
        self._directory, self._numbers = Path(tempfile.mkdtemp()), count()
        self._user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        (self._directory / "password").write_text(self.password)
        if self._user:
            shutil.chown(self._directory, self._user)
        self._run_program(
            "initdb", "-U", "tuner", "-A", "scram-sha-256", "--pwfile=password", "--no-sync"
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._directory)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self._directory}"
        self._run_program("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self):
        self._run_program("pg_ctl", "stop", "-w", "-m", "immediate")

    def create_database(self, options=""):
        name = f"studies{next(self._numbers)}"
        with psycopg.connect(self._format_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self._format_url(name)

    def _format_url(self, name):
        return f"postgresql://tuner:{self.password}@127.0.0.1:{self.port}/{name}"

    def _run_program(self, program, *arguments):
        command = [find_postgres_directory() / program, *arguments, "-D", "data"]
        subprocess.run(
            command, cwd=self._directory, user=self._user, check=True, capture_output=True
        )
