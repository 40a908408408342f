"""A private Ray that gets SIGTERM and then loses its raylet. Prints what was seen, as JSON."""

import json
import signal

import psutil
from ray._private.authentication.authentication_utils import is_token_auth_enabled

from tests.support.processes import wait_until
from tuner.core.errors import Failure
from tuner.execution.pool import open_ray_pool
from tuner.execution.signals import StopRequest

if __name__ == "__main__":
    seen = {}
    try:
        with StopRequest() as stop, open_ray_pool("local", 1, print) as pool:
            signal.raise_signal(signal.SIGTERM)
            (raylet,) = [p for p in psutil.Process().children() if p.name() == "raylet"]
            has_token = is_token_auth_enabled() and "RAY_AUTH_TOKEN" in raylet.environ()
            seen = {"stopped": stop(), "has_token": has_token}
            raylet.kill()
            wait_until(lambda: list(pool.poll(0.01)), timeout=20)
    except Failure as error:
        print(json.dumps(seen | {"error": str(error)}))
