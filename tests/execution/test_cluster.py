import json
import subprocess
import sys

import pytest

from tests.support.cluster import TRIALS
from tests.support.processes import ISOLATED


@pytest.mark.usefixtures("isolation")
def test_study_survives_node_failure_and_join(tmp_path):
    command = [*ISOLATED, sys.executable, "-m", "tests.support.cluster", tmp_path]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    outcome = json.loads(finished.stdout)
    assert outcome["states"] == {"COMPLETE": TRIALS}
    assert outcome["nodes"] == 3
    assert outcome["study"]["held_out"] is not None
    # A later search meets a node with another NumPy.
    assert outcome["status"] == 1
    assert "has numpy 1.0, not" in outcome["refusal"]
