"""Kills drivers and workers at random, on both databases, and checks that nothing is lost.

python -m benchmarks.soak [--kills 50] [--seed 0]
"""

import argparse
import random
import signal
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from tests.support import processes
from tests.support.faulty import write_faulty_space
from tests.support.postgres import Postgres
from tests.support.samples import make_drifting_stream

FAULTS = [
    signal.SIGKILL,
    signal.SIGKILL,
    signal.SIGTERM,
    signal.SIGINT,
    "worker",
    "worker",
    "worker",
]


def read_complete_trials(storage):
    return {t.number: t.values for t in processes.read_trials(storage) if t.state == "COMPLETE"}


def list_busy_workers(driver):
    workers = []
    for process in processes.list_descendants(driver):
        with suppress(psutil.Error):
            workers += [process] * "".join(process.cmdline()).startswith("ray::work")
    return workers


def run_soak(directory, storage, n_kills, rng):
    np.savez(directory / "rows.npz", **dict(zip("Xy", make_drifting_stream(300), strict=True)))
    options = [
        "--model",
        "custom",
        "--space",
        write_faulty_space(directory, pause=0.2),
        "--storage",
        storage,
    ]

    def start_driver(trials):
        return processes.start_command(
            "optimize", directory / "rows.npz", *options, "--trials", trials
        )

    seen, driver, descendants = {}, None, []
    for fault in rng.choices(FAULTS, k=n_kills):
        before = len(read_complete_trials(storage))
        driver = driver or start_driver(10**6)
        # One fault in four comes at any moment of a start; the rest, in mid-search.
        if fault == "worker" or rng.random() < 0.75:
            processes.wait_until(lambda before=before: len(read_complete_trials(storage)) > before)
            time.sleep(rng.uniform(0, 0.5))
        else:
            time.sleep(rng.uniform(0, 5))
        seen |= read_complete_trials(storage)
        descendants += processes.list_descendants(driver)
        if fault == "worker":
            processes.kill_all(
                [rng.choice(processes.wait_until(lambda d=driver: list_busy_workers(d)))]
            )
        else:
            driver.send_signal(fault)
            driver.wait(60)
            processes.kill_all(descendants)  # Ray's agents outlive a killed driver by a minute.
            driver, descendants = None, []
    if driver:
        driver.terminate()
        driver.wait(60)

    budget = len(read_complete_trials(storage)) + 20
    last = start_driver(budget)
    assert last.wait(300) == 0, last.stderr.read()
    final, states = read_complete_trials(storage), processes.read_trial_states(storage)
    lost = sum(final.get(number) != values for number, values in seen.items())
    print(
        f"{n_kills} kills: {lost} lost, {states['RUNNING']} running, {len(final)}/{budget} complete"
    )
    return (lost, states["RUNNING"], len(final)) == (0, 0, budget)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    # A background shell ignores Ctrl-C, and the drivers would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    rng, half = random.Random(options.seed), options.kills // 2
    with TemporaryDirectory() as directory, Postgres() as postgres:
        print("SQLite, ", end="")
        passed = run_soak(Path(directory), f"sqlite:///{directory}/studies.db", half, rng)
        print("PostgreSQL, ", end="")
        passed &= run_soak(Path(directory), postgres.create_database(), options.kills - half, rng)
    raise SystemExit(0 if passed else 1)


if __name__ == "__main__":
    main()
