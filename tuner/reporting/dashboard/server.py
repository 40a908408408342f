"""optuna-dashboard on loopback.

It has no login and can delete studies, so other web pages in the user's browser must not reach it.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from tuner.core.errors import InputError, Option
from tuner.core.origins import is_cross_site, is_loopback_host
from tuner.reporting.dashboard.application import build_application
from tuner.storage.database import Database
from tuner.storage.studies import load_all_studies


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    # On Windows this option would let a second server take a busy port.
    allow_reuse_address = os.name != "nt"


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        """Log nothing: the page polls every few seconds."""


@contextmanager
def open_dashboard(storage: str | None, port: int) -> Iterator[WSGIServer]:
    with Database(storage) as database:
        if not load_all_studies(database):
            raise InputError(f"{database.name} has no studies. Start one with `tuner optimize`.")
        with (
            database.open_optuna_storage() as optuna_storage,
            _bind_server(build_application(database, optuna_storage), port) as server,
        ):
            yield server


def _bind_server(app: WSGIApplication, port: int) -> WSGIServer:
    """Return a server that is bound to 127.0.0.1 but not yet serving. Port 0 picks a free one."""
    if not 0 <= port <= 65535:
        raise InputError(t"Port {port} does not exist. Choose a {Option('port')} from 0 to 65535.")
    try:
        return make_server("127.0.0.1", port, _restrict_to_same_origin(app), _Server, _QuietHandler)
    except OSError as error:
        raise InputError(
            t"Cannot listen on port {port}: {error.strerror}. "
            t"Choose another with {Option('port')}, or 0 for any free one."
        ) from error


def _restrict_to_same_origin(app: WSGIApplication) -> WSGIApplication:
    def guard(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        headers = {
            key.removeprefix("HTTP_").replace("_", "-").lower(): value
            for key, value in request.items()
            if key.startswith("HTTP_")
        }
        is_local = is_loopback_host(headers.get("host", ""))
        if is_local and not is_cross_site(request["REQUEST_METHOD"], headers):
            return app(request, start_response)
        start_response("403 Forbidden", [("Content-Type", "text/plain")])
        return [b"Open the dashboard as localhost or 127.0.0.1; from afar, use an SSH tunnel.\n"]

    return guard
