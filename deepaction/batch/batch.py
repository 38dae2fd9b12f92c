"""One run of a batch: find the scans, do those that are not finished, and write the table and the page."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from datetime import timedelta
from functools import partial

from deepaction.batch.cluster import ClusterWorkers
from deepaction.batch.one_scan import process
from deepaction.batch.page import write_page
from deepaction.batch.plan import Plan
from deepaction.batch.row import Row
from deepaction.batch.scans import find_scans
from deepaction.batch.store import PAGE, RESULTS, TABLE, Store
from deepaction.batch.table import write_table
from deepaction.batch.workers import LocalWorkers, spread
from deepaction.errors import InputError

log = logging.getLogger(__name__)

_DIED = "Its worker died every time, perhaps for lack of memory. Try again with fewer jobs."


def run_batch(plan: Plan, jobs: int = 1, scheduler: str | None = None) -> list[Row]:
    """With a `scheduler`, the workers are those of a Dask cluster."""
    if not plan.scans.is_dir():
        raise InputError(f"{plan.scans} is not a folder. For one scan, use `deepaction segment`.")
    store, settings = Store(plan.output), plan.settings()
    with store.claimed(plan.scans, settings):
        log.info("Looking for scans in %s", plan.scans)
        scans = find_scans(plan.scans, plan.modality)
        if not scans:
            raise InputError(f"{plan.scans} holds no NIfTI, NRRD, MetaImage or DICOM scan.")
        rows = {scan.row.name: store.finished(scan.row) or scan.row for scan in scans}
        to_do = [scan for scan in scans if rows[scan.row.name].status == "waiting"]
        log.info("%d found, %d to do", len(scans), len(to_do))
        if gone := store.recorded_names() - rows.keys():
            log.info("%d earlier scans are gone: they leave the table, and their files stay in %s", len(gone), RESULTS)

        _write_overviews(plan, [*rows.values()])  # after a kill, no older table may pass for this run's
        if not to_do:
            return [*rows.values()]
        with closing(ClusterWorkers(scheduler) if scheduler else LocalWorkers(jobs)) as workers:
            start = time.monotonic()
            try:
                for count, (scan, row) in enumerate(spread(partial(process, plan, settings), to_do, workers), 1):
                    row = rows[scan.row.name] = row or scan.ended("failed", _DIED).row
                    left = timedelta(seconds=round((time.monotonic() - start) / count * (len(to_do) - count)))
                    outcome = row.summary if row.status == "done" else f"{row.status}. {row.message}"
                    log.info("[%d/%d, %s left] %s: %s", count, len(to_do), left, row.title, outcome)
            finally:
                _write_overviews(plan, [*rows.values()])
    return [*rows.values()]


def _write_overviews(plan: Plan, rows: Sequence[Row]) -> None:
    write_table(plan.output / TABLE, rows, plan.organs)
    write_page(plan.output / PAGE, rows, lambda row: Store(plan.output).thumbnail(row).read_bytes())
