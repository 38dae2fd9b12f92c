import logging
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
from batch.dying import name_unless_fatal
from batch.generated import batch, table, written

from deepaction import InputError
from deepaction.batch.one_scan import process
from deepaction.batch.output_folder import OutputFolder
from deepaction.batch.plan import Plan
from deepaction.batch.scans import find_scans
from deepaction.batch.workers import LocalWorkers, distribute


def wait_until(condition):
    deadline = time.monotonic() + 600  # only so that a fault cannot hang the suite
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_dying_worker_costs_only_the_task_that_kills_it_every_time(tmp_path):
    tasks = [tmp_path / name for name in ("a", "poison", "b", "unlucky", "c")]
    with closing(LocalWorkers(2)) as workers:
        results = [(task.name, result) for task, result in distribute(name_unless_fatal, tasks, workers)]
    assert sorted(results) == [("a", "a"), ("b", "b"), ("c", "c"), ("poison", None), ("unlucky", "unlucky")]


def test_a_killed_batch_leaves_no_worker_and_resumes_where_it_was(scans, tmp_path, in_process, caplog):
    folder, output = scans(6), tmp_path / "out"
    command = [sys.executable, "-m", "deepaction", "batch", folder, "-o", output, "--jobs", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        progress = next(line for line in run.stderr if "[1/6" in line)
        workers = psutil.Process(run.pid).children()
        run.kill()
    wait_until(lambda: all(map(has_ended, workers)))
    before, finished = written(output), len(list(output.glob("progress/*.json")))
    assert "liver: " in progress and len(workers) >= 2 and 0 < finished < 6

    (output / "segmentations/.deepaction-cut").mkdir()
    with caplog.at_level(logging.INFO, "deepaction"):
        assert batch(folder, output) == 0
    assert f"6 found, {6 - finished} to do" in caplog.text
    assert before.items() < written(output).items()
    assert [row["status"] for row in table(output)] == ["done"] * 6
    assert len(list((output / "segmentations").iterdir())) == 6


@pytest.fixture
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **options) as started:
        yield started


def test_a_dask_cluster_finishes_the_batch_when_a_worker_is_killed_midway(scans, tmp_path, cluster):
    folder, output = scans(6), tmp_path / "out"

    def busy_worker():
        busy = {address for address, worker in [*cluster.scheduler.workers.items()] if worker.processing}
        return next((nanny for nanny in cluster.workers.values() if nanny.worker_address in busy), None)

    with ThreadPoolExecutor(1) as thread:
        status = thread.submit(batch, folder, output, "--scheduler", cluster.scheduler_address)
        wait_until(lambda: status.done() or any(output.glob("progress/*.json")))
        assert not status.done()
        victim = psutil.Process(wait_until(busy_worker).pid)
        victim.kill()
        before = written(output)
        assert status.result() == 0

    rows = table(output)
    assert [row["status"] for row in rows] == ["done"] * 6 and len({row["liver_ml"] for row in rows}) == 1
    assert all((output / row["segmentation"]).is_file() for row in rows)
    assert before.items() < written(output).items()


def test_a_worker_with_other_folders_or_models_ends_the_batch(scans, tmp_path):
    plan = Plan(scans(1), tmp_path / "out", ("liver",))
    scan = find_scans(plan.scans)[0]
    with pytest.raises(InputError, match="A worker cannot see"):
        process(plan, plan.settings(), scan)
    with (
        OutputFolder(plan.output).claimed(plan.scans, plan.settings()),
        pytest.raises(InputError, match="has model ct_liver"),
    ):
        process(plan, plan.settings() | {"model ct_liver": "another"}, scan)
