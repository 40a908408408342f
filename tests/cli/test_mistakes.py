"""A user's mistake gives one message and exit status 2, and creates nothing."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("optimize mnist-abrup", "Did you mean 'mnist-abrupt'"),
        ("optimize rows.npz --model sea-smv", "Did you mean 'sea-svm'"),
        ("optimize rows.npz --set gama=1", "Did you mean 'gamma'"),
        ("optimize rows.npz --model sea-nb --set C=1", "Unknown parameter 'C'"),
        ("optimize rows.npz --set ems=0", "ems=0 is not valid"),
        ("optimize rows.npz --set ems", "NAME=VALUE"),
        ("optimize rows.npz --model gf-nb --set window=2 --set batch_size=9", "below batch_size"),
        ("optimize rows.npz --metric acuracy", "Did you mean 'accuracy'"),
        ("optimize rows.npz --sampler grid", "tpe, random"),
        ("optimize rows.npz --trials 0", "--trials 0"),
        ("optimize rows.npz --timeout soon", "Write it as 90s"),
        ("optimize rows.npz --workers 0", "--workers 0"),
        ("optimize rows.npz --seed -1", "seed=-1"),
        ("optimize rows.npz --replicates 3", "needs a built-in"),
        ("optimize rows.npz --label-delay 9999", "no label would ever arrive"),
        ("optimize rows.npz --positive 7", "Unknown label"),
        ("optimize rows.npz --model sea-svm --model svm", "mix stream models"),
        ("optimize rows.npz --model sea-svm --validation loo", "leak"),
        ("optimize rows.npz --model svm --validation 900-fold", "needs 900 rows"),
        ("optimize rows.npz --model gf-custom", "--space"),
        ("optimize rows.npz --space absent.toml", "Cannot read"),
        ("optimize rows.npz --storage studies.db", "not a URL"),
        ("optimize rows.npz --storage sqlite://", "three slashes"),
        ("run rows.npz --config absent.toml", "Cannot read"),
        ("run rows.npz --config rows.npz", "Cannot parse"),
        ("run rows.npz --model nb --config a.toml", "Give one of them"),
        ("run mnist-abrupt --model sea-srbm --set layers=20000x20000 --set ems=999", "GB"),
        ("run rows.npz --predictions rows.npz", "would destroy"),
        ("run rows.npz --save absent/model.pkl", "does not exist"),
        ("run rows.npz --plot accuracy.gif", ".png, .svg or .pdf"),
        ("compare rows.npz sea-svm", "two or more"),
        ("compare rows.npz sea-svm sea-mb", "Did you mean 'sea-nb'"),
        ("compare rows.npz sea-svm sea-nb --format word", "Unknown format"),
        ("export rows", "has no studies"),
        ("show rows", "has no studies"),
        ("report rows", "has no studies"),
        ("dashboard", "has no studies"),
        ("list stream", "Did you mean 'streams'"),
    ],
)
def test_invalid_command_gives_clear_error(cli, rows_file, tmp_path, command, message):
    error_output = cli(*command.split(), status=2)
    assert message in error_output.err
    assert error_output.out == ""
    assert [path.name for path in tmp_path.iterdir()] == ["rows.npz"]


def test_read_only_commands_create_no_database(cli, tmp_path):
    assert cli("studies", "--json").json == {"studies": []}
    assert len(cli("list", "--json").json["streams"]) == 13
    assert "cg_iterations" in cli("list", "sea-srbm").out
    assert not list(tmp_path.iterdir())


def test_help_avoids_slow_imports():
    command = [sys.executable, "-X", "importtime", "-m", "tuner", "optimize", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--trial-timeout" in finished.stdout
    assert "numpy" not in finished.stderr
