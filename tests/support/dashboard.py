"""`tuner dashboard`, served from a thread."""

from contextlib import contextmanager
from threading import Thread

from tuner.reporting.dashboard.server import open_dashboard


@contextmanager
def serve_dashboard(storage, port=0):
    with open_dashboard(storage, port) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.home = f"http://127.0.0.1:{server.server_port}/dashboard"
        try:
            yield server
        finally:
            server.shutdown()
