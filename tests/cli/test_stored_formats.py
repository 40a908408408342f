"""Files and studies in each released format keep opening, and newer ones are refused."""

import shutil
import sqlite3
import tomllib
from contextlib import closing

import pytest

import tuner
from tests.conftest import ROOT

FIXTURES = ROOT / "tests/fixtures/format_1"


@pytest.fixture
def old(cli, tmp_path):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    (tmp_path / "storage").mkdir()
    with closing(sqlite3.connect("storage/studies.db")) as database:
        database.executescript((FIXTURES / "studies.sql").read_text())
        yield database


@pytest.mark.parametrize("name", ["best.toml", "best.json"])
def test_old_export_reproduces_its_score(cli, old, name):
    result = cli("run", "sales.csv", "--config", name, "--json").json
    assert f"score = {result['searched']}" in (FIXTURES / "best.toml").read_text()


@pytest.mark.usefixtures("ray")
def test_old_study_exports_and_resumes(cli, old):
    exported = tomllib.loads(cli("export", "sales").out)
    before = tomllib.loads((FIXTURES / "best.toml").read_text())
    assert exported.pop("params").items() >= (before.pop("params") | {"label_lags": 0}).items()
    assert exported == before | {"format_version": 3, "time": "none"}
    options = ["--target", "churned", "--model", "gf-nb", "--trials", 3, "--json"]
    assert cli("optimize", "sales.csv", *options).json["studies"][0]["complete"] == 3


def test_rejects_newer_formats(cli, old, tmp_path):
    text = (FIXTURES / "best.toml").read_text()
    (tmp_path / "new.toml").write_text(text.replace("format_version = 1", "format_version = 4"))
    with pytest.raises(tuner.InputError, match="format version 4"):
        tuner.load("new.toml")
    with old:
        old.execute("UPDATE study_user_attributes SET value_json = '4' WHERE key = 'tuner_format'")
    assert "upgrade" in cli("export", "sales", status=2).err
    assert (
        "upgrade"
        in cli("optimize", "sales.csv", "--target", "churned", "--model", "gf-nb", status=2).err
    )
    assert "needs a newer tuner" in cli("studies").out


def test_failed_export_preserves_existing_file(cli, old, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    (tmp_path / "best.toml").write_text("precious")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    assert "No space left" in cli("export", "sales", "-o", "best.toml", status=1).err
    assert (tmp_path / "best.toml").read_text() == "precious"
