"""Input in a named encoding, and output to a pipe whose encoding lacks the labels' characters."""

import json
import sys
import tomllib
from io import BytesIO, TextIOWrapper

import pytest

from tests.support.sales import SALES
from tuner.cli import main
from tuner.cli.output import print_document


def redirect_to_cp1252(monkeypatch):
    pipe = BytesIO()
    monkeypatch.setattr(sys, "stdout", TextIOWrapper(pipe, "cp1252", write_through=True))
    return pipe


def test_commands_survive_cp1252_pipe_and_model_remembers_encoding(tmp_path, monkeypatch):
    def run_command(command):
        pipe = redirect_to_cp1252(monkeypatch)
        with pytest.raises(SystemExit) as exit:
            main(command.split())
        assert not exit.value.code
        return pipe.getvalue()

    monkeypatch.chdir(tmp_path)
    table = SALES.sample(300, replace=True, random_state=0).replace({"yes": "はい"})
    table.to_csv("a.csv", index=False, encoding="utf-16")
    run = "run a.csv --encoding utf-16 --model online-nb --positive はい --metric recall"
    assert rb"\u306f\u3044" in run_command(f"{run} --save m.tuner")
    assert "はい" in str(json.loads(run_command(f"{run} --json").decode("cp1252")))
    assert "probability_はい" in run_command("predict m.tuner a.csv").decode()
    assert b"online-nb" in run_command("list")


def test_documents_are_utf8_in_any_pipe(monkeypatch):
    pipe = redirect_to_cp1252(monkeypatch)
    print_document('positive = "はい é"\n')
    assert tomllib.loads(pipe.getvalue().decode()) == {"positive": "はい é"}
