"""Running experiments on a Dask cluster of worker processes on the loopback interface."""

import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from os import _exit

import pytest

import soccer
from soccer.simulation import workers

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

# This runs in a subprocess, so that the test captures all of stderr, including output at exit.
KILL_SCHEDULER_SCRIPT = """
import os, signal, sys, time
from soccer import SoccerError
from soccer.simulation.workers import Workers

def generate_jobs():
    yield int
    time.sleep(float(sys.argv[3]))
    os.kill(int(sys.argv[2]), getattr(signal, "SIGKILL", signal.SIGTERM))
    time.sleep(float(sys.argv[3]))
    yield int

try:
    list(Workers(scheduler=sys.argv[1]).run_as_completed(generate_jobs()))
except SoccerError as error:
    sys.exit(str(error))
"""


def deep(view, depth=1.0):
    return view.pitch.half_length - depth, 0.2 * view.ball.y


def create_cluster(worker_count):
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )


def test_results_are_identical_after_a_worker_is_killed(tmp_path):
    vary = {"keeper": [deep, "sway"], "keeper.speed": [4, 5]}
    experiment = soccer.Experiment(runs=6, episodes=5_000, best_found=False, vary=vary)
    local, remote = soccer.run(experiment, tmp_path / "local").folder, tmp_path / "remote"
    with create_cluster(2) as cluster, ThreadPoolExecutor(1) as pool:
        future = pool.submit(soccer.run, experiment, remote, scheduler=cluster.scheduler_address)
        while not (busy := [w for w in list(cluster.scheduler.workers.values()) if w.processing]):
            assert not future.done(), future.result()
            time.sleep(0.01)
        nanny = next(n for n in cluster.workers.values() if n.worker_address == busy[0].address)
        nanny.process.process._process.kill()
        future.result()
        assert busy[0].address not in cluster.scheduler.workers
    files = [path.relative_to(local) for path in local.rglob("*.*") if path.name != ".lock"]
    assert {"summary.csv", "best.csv", "run-11.json"} <= {file.name for file in files}
    assert all((local / file).read_bytes() == (remote / file).read_bytes() for file in files)


def test_job_that_kills_every_worker_raises():
    no_retries = dask.config.set({"distributed.scheduler.allowed-failures": 0})
    with no_retries, create_cluster(1) as cluster:
        pool = workers.Workers(scheduler=cluster.scheduler_address)
        with pytest.raises(soccer.SoccerError, match="The cluster failed"):
            pool.run_in_order([partial(_exit, 1)])


# The last job is submitted before or after the client detects the lost scheduler.
@pytest.mark.parametrize("delay", ["0", "0.5"])
def test_killed_scheduler_gives_a_one_line_error(tmp_path, delay):
    address = tmp_path / "scheduler.json"
    options = "--host 127.0.0.1 --port 0 --no-dashboard --dashboard-address 127.0.0.1:0"
    command = [sys.executable, "-m", "dask", "scheduler", *options.split()]
    with subprocess.Popen([*command, "--scheduler-file", address]) as scheduler:
        try:
            with distributed.Client(scheduler_file=address, timeout=120) as client:
                scheduler_address = client.scheduler.address
            script = [
                sys.executable,
                "-c",
                KILL_SCHEDULER_SCRIPT,
                scheduler_address,
                str(scheduler.pid),
                delay,
            ]
            process = subprocess.run(script, capture_output=True, text=True, timeout=120)
        finally:
            scheduler.kill()
    assert process.stderr == (
        f"The cluster failed: the scheduler at {scheduler_address} was lost. "
        "Finished jobs are kept; run it again to resume.\n"
    )


def test_unreachable_scheduler_is_rejected_before_creating_a_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        with pytest.raises(soccer.SoccerError, match="Cannot reach a scheduler"):
            soccer.run(soccer.Experiment(), tmp_path / "out", scheduler=address)
        with pytest.raises(soccer.SoccerError, match="workers has no effect"):
            soccer.run(soccer.Experiment(), tmp_path / "out", scheduler=address, workers=2)
    assert not (tmp_path / "out").exists()
