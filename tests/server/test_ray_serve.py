"""The manual's Ray Serve deployment, in a network namespace that has only loopback."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.conftest import ROOT
from tests.server.support import REST
from tests.support.processes import ISOLATED

CLIENT = """
import json, ray
from tests.server.support import *
from tests.support.processes import wait_until
ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8)
try:
    serve.run(application)
    with open_client(8000) as client:
        refused = client.get("/health").status_code
        client.headers["Authorization"] = "Bearer secret"
        post_rows(client, ROWS)
        matched = sum(post_labels(client, [label])["matched"] for label in LABELS[:10])
        matched += post_labels(client, LABELS)["matched"]
        wait_until(lambda: client.get("/status").json()["rows"] == len(ORDERS))
    with open("result.json", "w") as file:
        json.dump([refused, matched], file)
finally:
    ray.shutdown()
"""


@pytest.mark.skipif(not all(map(find_spec, ("fastapi", "grpc"))), reason="needs ray[serve]")
def test_replicas_serve_and_learn(model_path, log_url, isolation):
    manual = (ROOT / "docs/serving.md").read_text(encoding="utf-8")
    deployment = re.search(r"### Ray Serve.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    variables = {"MODEL_PATH": str(model_path), "LOG_URL": log_url, "TUNER_TOKEN": "secret"}
    variables |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    command = [*ISOLATED, sys.executable, "-c", deployment + CLIENT]
    subprocess.run(
        command, cwd=model_path.parent, env=os.environ | variables, check=True, timeout=400
    )
    assert json.loads(model_path.with_name("result.json").read_text()) == [401, len(REST)]
