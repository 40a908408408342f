"""The wheel, installed away from the source, on a machine that lets it write only its results."""

import json
import os
import site
import subprocess
import sys
import venv

import pytest
from hatchling.build import build_wheel

from tests.conftest import ROOT
from tests.support.processes import ISOLATED


@pytest.mark.usefixtures("isolation")
def test_wheel_searches_with_read_only_install_and_home(tmp_path, rows_file, monkeypatch):
    monkeypatch.chdir(ROOT)
    wheel = tmp_path / build_wheel(str(tmp_path))
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    environment = {"PATH": os.environ["PATH"], "HOME": os.devnull}
    install = ["install", "--no-deps", "--no-index", "--no-compile", wheel]
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python"]
    subprocess.run([*pip, *install], env=environment, check=True, capture_output=True)
    # Our libraries, without the .pth file that leads to the source.
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    (packages / "tuner/__pycache__").touch()  # A file blocks the directory even for root.

    search = ["optimize", rows_file, "--model", "nb", "--trials", "2", "--workers", "1", "--json"]
    command = [*ISOLATED, tmp_path / "env/bin/tuner", *search]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (study,) = json.loads(done.stdout)["studies"]
    assert (study["complete"], study["held_out"] > 0) == (2, True)
    assert list(packages.glob("tuner/datasets/data/mnist/*.gz"))
