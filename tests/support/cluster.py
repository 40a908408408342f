"""A head and worker nodes that have neither tuner nor the data. Run it in a network namespace.

python -m tests.support.cluster DIRECTORY
"""

import json
import os
import secrets
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

from tests.support import faulty, processes
from tests.support.samples import make_drifting_stream

ADDRESS = "127.0.0.2:6379"
TRIALS = 90


class Cluster:
    def __init__(self, directory, ray_directory):
        self.directory, self.nodes = directory, []
        self.shared = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            # In the usual directory, Ray would take another cluster's record for this one's.
            "RAY_TMPDIR": ray_directory,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Notice a dead node in seconds.
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_failure_threshold": "3",
        }
        # An environment with our libraries, but without the .pth file that leads to tuner.
        venv.create(directory / "node", symlinks=True)
        (packages,) = (directory / "node").glob("lib/*/site-packages")
        (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
        (packages / "tests/support").mkdir(parents=True)
        shutil.copy(faulty.__file__, packages / "tests/support")

    def start(self, *options, path=""):
        command = [
            self.directory / "node/bin/python",
            "-m",
            "ray.scripts.scripts",
            "start",
            "--block",
        ]
        ports = 11_000 + 100 * len(self.nodes)
        command += [*options, f"--min-worker-port={ports}", f"--max-worker-port={ports + 99}"]
        command += ["--object-store-memory=100000000", "--dashboard-agent-listen-port=0"]
        command += [f"--node-ip-address=127.0.0.{2 + len(self.nodes)}"]
        log = self.directory / f"node{len(self.nodes)}.log"
        with log.open("w") as output:
            environment = os.environ | self.shared | {"PYTHONPATH": str(path)}
            node = subprocess.Popen(
                command, cwd=self.directory, env=environment, stdout=output, stderr=output
            )
        self.nodes.append(node)

        def has_started():
            assert node.poll() is None, log.read_text()
            return "Ray runtime started" in log.read_text()

        return lambda: processes.wait_until(has_started)

    def add_worker(self, **options):
        return self.start(f"--address={ADDRESS}", "--num-cpus=1", **options)

    def has_cpu_demand(self):
        """Read the demand that an autoscaler would act on."""
        with patch.dict(os.environ, self.shared):
            from ray.autoscaler.v2.sdk import get_cluster_status

            demands = get_cluster_status(ADDRESS).resource_demands.ray_task_actor_demand
        return any("CPU" in b.bundle for demand in demands for b in demand.bundles_by_count)

    def kill(self, node):
        if node.poll() is None:
            processes.kill_all([*processes.list_descendants(node), psutil.Process(node.pid)])
            node.wait()

    def search(self, trials):
        options = ["--model", "custom", "--space", "space.toml", "--trials", trials, "--json"]
        environment = os.environ | self.shared | {"RAY_ADDRESS": ADDRESS}
        return processes.start_command(
            "optimize", "rows.npz", *options, cwd=self.directory, env=environment
        )


def run_scenario(cluster):
    directory = cluster.directory
    storage = f"sqlite:///{directory}/storage/studies.db"
    np.savez(directory / "rows.npz", **dict(zip("Xy", make_drifting_stream(300), strict=True)))
    faulty.write_faulty_space(directory, pause=1.0)

    def list_used_nodes():
        return {
            t.attributes["node"] for t in processes.read_trials(storage) if t.state == "COMPLETE"
        }

    cluster.start("--head", "--num-cpus=0", "--include-dashboard=false")()
    driver = cluster.search(TRIALS)
    processes.wait_until(lambda: cluster.has_cpu_demand() or driver.poll() is not None)
    for _ in range(2):
        cluster.add_worker()()  # One at a time, or they pick the same socket names.
    processes.wait_until(lambda: len(list_used_nodes()) == 2 or driver.poll() is not None)
    cluster.add_worker()
    cluster.kill(cluster.nodes[1])
    processes.wait_until(lambda: len(list_used_nodes()) == 3 or driver.poll() is not None)
    (directory / "hurry").touch()
    out, err = driver.communicate(timeout=150)
    assert driver.returncode == 0, err
    outcome = {"study": json.loads(out)["studies"][0], "nodes": len(list_used_nodes())}

    (directory / "old/numpy-1.0.dist-info").mkdir(parents=True)
    (directory / "old/numpy-1.0.dist-info/METADATA").write_text("Name: numpy\nVersion: 1.0\n")
    cluster.add_worker(path=directory / "old")()
    driver = cluster.search(TRIALS + 1)
    outcome["refusal"] = driver.communicate(timeout=100)[1]
    return outcome | {"status": driver.returncode, "states": processes.read_trial_states(storage)}


if __name__ == "__main__":
    # A short path, since Ray's sockets lie below it.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as ray_directory:
        try:
            print(json.dumps(run_scenario(Cluster(Path(sys.argv[1]), ray_directory))))
        finally:
            processes.kill_all(psutil.Process().children(recursive=True))
