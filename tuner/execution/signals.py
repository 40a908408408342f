"""Turning Ctrl-C and SIGTERM into a request to stop, which is honored between transactions."""

import signal
import threading
from typing import Any, Self


class Interrupted(KeyboardInterrupt):
    """Raised after finished trials are stored. `result` holds the partial result."""

    def __init__(self, signal_number: int, result: Any = None) -> None:
        super().__init__()
        self.signal_number, self.result = signal_number, result


class StopRequest:
    def __init__(self) -> None:
        self.signal_number = 0
        self._previous_handlers: dict[signal.Signals, Any] = {}

    def __call__(self) -> bool:
        return bool(self.signal_number)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _handle_signal(self, number: int, _: object) -> None:
        if self.signal_number == number == signal.SIGINT:  # A second Ctrl-C exits at once.
            raise KeyboardInterrupt
        self.signal_number = number
