import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings

from tests.support import postgres as server
from tests.support.processes import can_isolate
from tests.support.samples import make_drifting_stream
from tuner.cli import main
from tuner.execution.ray_session import open_ray_session

ROOT = Path(__file__).parents[1]

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
os.environ["PYTHONPATH"] = str(ROOT)  # Workers import the test estimators.
for variable in ("TUNER_STORAGE", "RAY_ADDRESS"):
    os.environ.pop(variable, None)


def require_program(available, description):
    """Skip if a program is missing, or fail if TUNER_TEST_ALL is set."""
    if not available:
        (pytest.fail if os.environ.get("TUNER_TEST_ALL") else pytest.skip)(f"needs {description}")
    return available


@pytest.fixture(scope="session")
def shared_data():
    """The directory of public data files that are not part of the project."""
    if "TUNER_TEST_DATA" not in os.environ:
        pytest.skip("TUNER_TEST_DATA is not set")
    return Path(os.environ["TUNER_TEST_DATA"])


@pytest.fixture(scope="session")
def ray():
    """One local Ray for every search in this process, since starting it takes seconds."""
    with open_ray_session("local", 2):
        yield


@pytest.fixture(scope="session")
def postgres():
    require_program(server.find_postgres_directory(), "PostgreSQL's server programs")
    with server.Postgres() as running:
        yield running


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/studies.db"


@pytest.fixture(params=["sqlite", "postgres"])
def storage(request):
    backend = request.getfixturevalue(request.param)
    return backend if request.param == "sqlite" else backend.create_database()


@pytest.fixture
def isolation():
    require_program(can_isolate(), "network namespaces")


@pytest.fixture
def page():
    """A page in headless Chromium."""
    from playwright.sync_api import sync_playwright

    path = require_program(shutil.which("chromium"), "Chromium")
    offline_flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=offline_flags)
        yield browser.new_page(viewport={"width": 1400, "height": 1100})
        browser.close()


@pytest.fixture
def rows_file(tmp_path):
    X, y = make_drifting_stream(600)
    np.savez(tmp_path / "rows.npz", X=X, y=y)
    return str(tmp_path / "rows.npz")


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run the command in this process and in an empty directory, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert (exit.value.code or 0) == status, err
        parsed = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(out=out, err=err, json=parsed)

    return run_command
