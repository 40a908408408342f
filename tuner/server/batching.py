"""Dynamic batching: requests that arrive while one batch runs form the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from tuner.server.payloads import MAX_ROWS, RequestError, Row

MAX_PENDING_ROWS = 10 * MAX_ROWS

# The rows of each request, and each request's result or exception.
type Requests = list[list[Row]]
type Results = list[Any]


class Batcher:
    """Runs one batch of up to MAX_ROWS rows at a time. No request waits for a timer."""

    def __init__(self, process: Callable[[Requests], Awaitable[Results]]) -> None:
        self._process = process
        self._pending: deque[tuple[list[Row], asyncio.Future[Any]]] = deque()
        self._n_pending_rows = 0
        self._task: asyncio.Task[None] | None = None

    def submit(self, rows: list[Row]) -> asyncio.Future[Any]:
        if self._n_pending_rows + len(rows) > MAX_PENDING_ROWS:
            raise RequestError(503, f"Over {MAX_PENDING_ROWS:,} rows are pending. Retry later.")
        loop = asyncio.get_running_loop()
        self._pending.append((rows, future := loop.create_future()))
        self._n_pending_rows += len(rows)
        if self._task is None or self._task.done():
            self._task = loop.create_task(self._run_batches())
        return future

    async def _run_batches(self) -> None:
        while self._pending:
            requests, futures, n_rows = [], [], 0
            while self._pending and n_rows + len(self._pending[0][0]) <= MAX_ROWS:
                rows, future = self._pending.popleft()
                requests.append(rows)
                futures.append(future)
                n_rows += len(rows)
            self._n_pending_rows -= n_rows
            try:
                results = await self._process(requests)
            except Exception as error:
                results = [error] * len(requests)
            for future, result in zip(futures, results, strict=True):
                if not future.cancelled():
                    is_error = isinstance(result, Exception)
                    (future.set_exception if is_error else future.set_result)(result)


def process_isolated[Prepared](
    requests: Requests,
    prepare: Callable[[Requests], Prepared],
    commit: Callable[[Prepared], list[Any]],
) -> Results:
    """Return each request's share of `commit`'s per-row results, or its own error.

    `prepare` validates and changes nothing. If it fails, the batch is bisected, so that a bad
    request fails alone, and with its own row numbers.
    """
    try:
        prepared = prepare(requests)
    except Exception as error:
        if len(requests) == 1:
            return [error]
    else:
        results = iter(commit(prepared))
        return [[next(results) for _ in rows] for rows in requests]
    halves = requests[: len(requests) // 2], requests[len(requests) // 2 :]
    return [result for half in halves for result in process_isolated(half, prepare, commit)]
