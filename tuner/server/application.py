"""The ASGI application: routes, and the mapping of errors to responses."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from time import perf_counter
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from tuner.api import arguments
from tuner.api.arguments import FilePath, Notify, parse_path, validate_booleans, validate_type
from tuner.api.status import status
from tuner.core.errors import Failure, InputError, Option
from tuner.server.access import get_token, validate_access
from tuner.server.openapi import build_openapi
from tuner.server.payloads import RequestError, parse_body, parse_predict_body, validate_body_size
from tuner.server.service import Service, ServiceSettings

# Takes the body, and returns a `Response` or a JSON value.
type Handler = Callable[[bytes], Awaitable[Any]]


def build_application(
    model: FilePath,
    *,
    log: str | None = None,
    id: str | None = None,
    interval: float = 0.9,
    learn: bool = True,
    checkpoint_seconds: float = 2.0,
    allow_pickle: bool = False,
    notify: Notify = arguments.log,
) -> Starlette:
    """Return what `serve` runs, for any ASGI server that supports the lifespan protocol."""
    validate_booleans(learn=learn, allow_pickle=allow_pickle)
    validate_type("model", model, str | Path, "a saved model's path")
    _validate_positive("checkpoint_seconds", checkpoint_seconds, 86_400)
    _validate_positive("interval", interval, 1)
    path = Path(parse_path("model", model) or "").absolute()
    settings = ServiceSettings(path, log, id, interval, learn, checkpoint_seconds, allow_pickle)
    service, token = Service(settings, notify), get_token()

    async def predict_rows(body: bytes) -> Any:
        rows, n_reasons = parse_predict_body(body)
        if rows and n_reasons:
            return {"predictions": await service.predict_with_reasons(rows, n_reasons)}
        return {"predictions": await service.predictions.submit(rows) if rows else []}

    async def record_feedback(body: bytes) -> Any:
        rows = parse_body(body, "labels")["labels"]
        counts = Counter(await service.feedback.submit(rows) if rows else ())
        for outcome, count in counts.items():
            service.metrics.labels.labels(outcome).inc(count)
        return {"matched": 0, "duplicate": 0, "unknown": 0} | counts

    async def get_status(_: bytes) -> Any:
        result = await asyncio.to_thread(lambda: status(service.model.status_estimator, log=log))
        return result.to_dict()

    async def get_health(_: bytes) -> Any:
        state = {"model_version": service.model.version, "is_learner": service.is_learner}
        return {"status": "ok", **state, "errors": dict(service.errors)}

    async def get_metrics(_: bytes) -> Any:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def get_openapi(_: bytes) -> Any:
        return build_openapi(service.model, bool(token))

    handlers: list[tuple[str, str, Handler]] = [
        ("POST", "/predict", predict_rows),
        ("POST", "/feedback", record_feedback),
        ("GET", "/status", get_status),
        ("GET", "/health", get_health),
        ("GET", "/metrics", get_metrics),
        ("GET", "/openapi.json", get_openapi),
    ]
    routes = [
        Route(route, _Endpoint(route, handler, service, token), methods=[method])
        for method, route, handler in handlers
    ]
    application = Starlette(
        routes=routes,
        lifespan=service.run_background_tasks,
        exception_handlers={HTTPException: _handle_routing_error},
    )
    application.router.redirect_slashes = False  # A redirect would echo an unchecked Host.
    return application


@dataclass(frozen=True)
class _Endpoint:
    """Checks access, reads the body and times the request. As plain ASGI it has less overhead."""

    route: str
    handler: Handler
    service: Service
    token: bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status_code = perf_counter(), 500
        try:
            response = await self._build_response(scope, receive)
            status_code = response.status_code
            await response(scope, receive, send)
        finally:
            histogram = self.service.metrics.get_request_histogram(self.route, status_code)
            histogram.observe(perf_counter() - started)

    async def _build_response(self, scope: Scope, receive: Receive) -> Response:
        headers = {key.decode("latin-1"): text.decode("latin-1") for key, text in scope["headers"]}
        try:
            validate_access(scope, headers, self.token)
            validate_body_size(int(headers.get("content-length", 0)))
            result = await self.handler(await _read_body(receive))
        except RequestError as error:
            challenge = {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
            return JSONResponse({"error": str(error)}, error.status, challenge)
        except (InputError, Failure) as error:
            status_code = 422 if isinstance(error, InputError) else 503
            return JSONResponse({"error": error.format(for_cli=True)}, status_code)
        if isinstance(result, Response):
            return result
        return Response(to_json(result, inf_nan_mode="null"), media_type="application/json")


async def _read_body(receive: Receive) -> bytes:
    chunks, n_bytes = [], 0
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        validate_body_size(n_bytes := n_bytes + len(chunks[-1]))
        if not message.get("more_body"):
            return b"".join(chunks)
    raise RequestError(400, "The client disconnected before the end of the body.")


async def _handle_routing_error(_: Request, error: Any) -> Response:
    message = f"{error.detail}. /openapi.json lists the endpoints."
    return JSONResponse({"error": message}, error.status_code, error.headers)


def _validate_positive(name: str, value: Any, limit: float) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < limit:
        raise InputError(t"{Option(name, value)} must be a number above 0 and below {limit:,}.")
