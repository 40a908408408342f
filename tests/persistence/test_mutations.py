import subprocess
import sys
from pathlib import Path


def test_corrupted_arrays_and_integers_are_refused_or_harmless():
    command = [sys.executable, "-m", "tests.support.mutations"]
    root = Path(__file__).parents[2]
    output = subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE, text=True).stdout
    *failures, summary = output.splitlines()
    assert failures == []
    assert int(summary.split()[0]) > 500
