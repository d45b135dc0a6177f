"""A real Dask scheduler and two workers on loopback."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
import torch

import labkit
from labkit import training
from labkit.support.workers import run_all
from tests.labkit_teach.grading.classroom import Work, grade

distributed = pytest.importorskip("distributed", reason="Dask, of the cluster extra, is not installed")
pytestmark = pytest.mark.slow


def is_kernel(process):
    with suppress(psutil.Error, OSError):  # such as for a process that is starting or ending
        return "ipykernel" in " ".join(process.cmdline())
    return False


@pytest.fixture
def cluster(tmp_path):
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as local:
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            local.scheduler_address,
            "--host",
            "127.0.0.1",
        ]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        workers = [subprocess.Popen(command, cwd=tmp_path) for _ in range(2)]
        try:
            local.wait_for_workers(2, timeout=120)
            yield local.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_grading_survives_a_lost_worker_and_repeats_match_local_ones(cluster, tmp_path, monkeypatch):
    address, workers = cluster
    with monkeypatch.context() as patch, pytest.raises(labkit.LabkitError, match="Install labkit 9"):
        patch.setattr(labkit, "__version__", "9")
        list(run_all(abs, [(1, 1)], scheduler=address))
    Work().save(tmp_path / "in/ann/a.ipynb")
    Work().edit("20 * keys[j]", "keys[j]").save(tmp_path / "in/bo/a.ipynb")
    with ThreadPoolExecutor(1) as pool:
        rows = pool.submit(grade, tmp_path / "in", tmp_path / "out", "--scheduler", address)
        victim = psutil.Process(workers[0].pid)
        while not (kernels := [p for p in victim.children(recursive=True) if is_kernel(p)]):
            assert not rows.done(), rows.result()
            time.sleep(0.2)
        for process in (victim, *kernels):
            with suppress(psutil.NoSuchProcess):  # a kernel may already have ended with its worker
                process.kill()
        assert {name: row["points"] for name, row in rows.result().items()} == {"ann": "5", "bo": "4"}

    def experiment(scale, seed):
        return {"draw": scale * torch.rand(())}

    here, there = (training.repeat(experiment, {"a": 1, "b": 2}, scheduler=at) for at in (None, address))
    assert here.values("draw") == there.values("draw")


def test_a_cluster_that_cannot_work_gets_a_sentence():
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "protocol": "tcp://"}
    with distributed.LocalCluster(n_workers=0, **options) as local:
        address = local.scheduler_address
        with pytest.raises(labkit.LabkitError, match="no worker"):
            list(run_all(abs, [(1, 1)], scheduler=address, timeout=1))
    with pytest.raises(labkit.LabkitError, match="No Dask scheduler answers"):
        list(run_all(abs, [(1, 1)], scheduler=address, timeout=0.3))
