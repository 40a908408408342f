"""Drivers that are stopped or killed, as subprocesses with separate Ray instances."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

import tuner
from tests.conftest import require_program
from tests.support import processes
from tests.support.faulty import write_faulty_space


@pytest.mark.usefixtures("ray")
@pytest.mark.parametrize(
    ("signal_number", "status", "storage"),
    [
        (signal.SIGINT, 130, "sqlite"),
        (signal.SIGTERM, 143, "postgres"),
        (signal.SIGKILL, -9, "sqlite"),
        (signal.SIGKILL, -9, "postgres"),
    ],
    indirect=["storage"],
)
def test_stopped_driver_keeps_finished_trials(tmp_path, rows_file, storage, signal_number, status):
    space = write_faulty_space(tmp_path, pause=0.2)
    options = ["--model", "custom", "--space", space, "--trials", 999, "--storage", storage]
    driver = processes.start_command("optimize", rows_file, *options, start_new_session=True)
    processes.wait_until(lambda: processes.read_trial_states(storage)["COMPLETE"] >= 2)
    finished = [trial for trial in processes.read_trials(storage) if trial.state == "COMPLETE"]
    descendants = processes.list_descendants(driver)
    # A terminal sends Ctrl-C to the whole process group.
    (os.killpg if signal_number == signal.SIGINT else os.kill)(driver.pid, signal_number)
    assert driver.wait(60) == status
    survivors = list(filter(processes.is_alive, descendants))
    processes.kill_all(survivors)
    out, err = driver.communicate()
    orphans = [trial for trial in processes.read_trials(storage) if trial.state == "RUNNING"]
    if signal_number == signal.SIGKILL:
        assert orphans
    else:
        assert (orphans, survivors) == ([], [])
        assert "Winner: custom" in out
        assert "Traceback" not in err

    budget = processes.read_trial_states(storage)["COMPLETE"] + 5
    tuner.optimize(rows_file, "custom", space=space, trials=budget, storage=storage)
    complete = [trial for trial in processes.read_trials(storage) if trial.state == "COMPLETE"]
    assert (len(complete), processes.read_trial_states(storage)["RUNNING"]) == (budget, 0)
    assert all(trial in complete for trial in finished)
    assert all(orphan.point in [trial.point for trial in complete] for orphan in orphans)


@pytest.mark.usefixtures("isolation")
def test_local_ray_uses_token_keeps_sigterm_handler_and_reports_dead_server():
    command = [*processes.ISOLATED, sys.executable, "-m", "tests.support.local_ray"]
    environment = os.environ | {"HOME": os.devnull}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.stderr == ""  # Ray's handler announces the abort that it arms.
    observed = json.loads(process.stdout)
    assert observed.pop("error").startswith("Ray's scheduler (raylet) has died.")
    assert observed == {"stopped": True, "has_token": True}


@pytest.mark.usefixtures("isolation")
def test_local_search_stays_on_loopback_and_leaves_no_process(tmp_path, rows_file):
    strace = require_program(shutil.which("strace"), "strace")
    tracing = [strace, "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg"]
    search = [*processes.TUNER, "optimize", rows_file, "--model", "sea-nb", "--trials", "3"]
    # strace waits for every descendant, so a process left behind ends in the timeout.
    command = [*processes.ISOLATED, *tracing, "-s", "0", "-o", "calls", *search]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=55, capture_output=True)
    calls = (tmp_path / "calls").read_text()
    addresses = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls)
    assert len(addresses) > 10
    assert set(addresses) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert processes.read_trial_states(f"sqlite:///{tmp_path}/storage/studies.db") == {
        "COMPLETE": 3
    }
