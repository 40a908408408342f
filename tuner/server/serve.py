"""`serve`: running the application on Uvicorn."""

import gc
import socket
from typing import Any

import uvicorn

from tuner.api import arguments
from tuner.api.arguments import FilePath, Notify, validate_integer, validate_type
from tuner.core.errors import InputError, Option
from tuner.core.origins import is_loopback_address
from tuner.execution.signals import StopRequest
from tuner.server.access import TOKEN_VARIABLE, get_token
from tuner.server.application import build_application

# After SIGTERM, requests in progress get this long to finish.
DRAIN_TIMEOUT_SECONDS = 30


def serve(
    model: FilePath,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    notify: Notify = arguments.log,
    **options: Any,
) -> None:
    """Serve predictions over HTTP and learn from feedback, until SIGTERM or Ctrl-C.

    Parameters
    ----------
    model : path
        A saved model. It is reloaded when the file changes, and checkpoints replace it.
    host : str, default "127.0.0.1"
        The address to listen on. Any but loopback needs a bearer token in TUNER_TOKEN.
    port : int, default 8000
        0 picks a free port.
    notify : callable, optional
        Receives each message as a str. Defaults to the logger "tuner", at level INFO.
    **options
        `log`, `id`, `interval`, `learn`, `checkpoint_seconds` and `allow_pickle`, as in
        [Serving](serving.md#options).

    Examples
    --------
    >>> tuner.serve("model.tuner", log="sqlite:///predictions.db")  # doctest: +SKIP
    """
    with bind_socket(host, port) as listener:
        application = build_application(model, notify=notify, **options)
        gc.freeze()  # A full collection of the libraries' objects would stall requests.
        address = f"[{host}]" if ":" in host else host
        with StopRequest():  # Uvicorn raises the signal again once it has drained.
            notify(f"Serving {model} at http://{address}:{listener.getsockname()[1]}")
            build_server(application).run([listener])


def build_server(application: Any) -> uvicorn.Server:
    config = uvicorn.Config(
        application,
        lifespan="on",
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=DRAIN_TIMEOUT_SECONDS,
    )
    return uvicorn.Server(config)


def bind_socket(host: str, port: int) -> socket.socket:
    validate_type("host", host, str, "an IP address or a host name")
    validate_integer("port", port, 0)
    if not is_loopback_address(host) and not get_token():
        raise InputError(
            t"{Option('host', host)} accepts other machines, so it needs a bearer token. Set "
            t"{TOKEN_VARIABLE} to a long random secret."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise InputError(
            t"Cannot listen on {Option('host', host)} and {Option('port', port)}: {error}. "
            t"Choose others. Port 0 picks a free one."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
