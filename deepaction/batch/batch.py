"""One run of a batch: find the scans, do those that are not finished, and write the table and the page."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from datetime import timedelta
from functools import partial

from deepaction.batch.one_scan import process
from deepaction.batch.output_folder import RESULTS, OutputFolder
from deepaction.batch.overview import write_overviews
from deepaction.batch.plan import Plan
from deepaction.batch.record import ScanRecord
from deepaction.batch.scans import find_scans
from deepaction.batch.workers import ClusterWorkers, LocalWorkers, distribute
from deepaction.errors import InputError

log = logging.getLogger(__name__)

_DIED = "Its worker died every time, perhaps for lack of memory. Try again with fewer jobs."


def run_batch(plan: Plan, jobs: int = 1, scheduler: str | None = None) -> list[ScanRecord]:
    """Segment every unfinished scan of the plan, and return the records of all scans.

    `jobs` is the number of local worker processes. Given a `scheduler`'s address, a Dask cluster works instead.
    A faulty scan is reported in its record. Raises InputError for a fault that would affect every scan.
    """
    if not plan.scans.is_dir():
        raise InputError(f"{plan.scans} is not a folder. For one scan, use `deepaction segment`.")
    output, settings = OutputFolder(plan.output), plan.settings()
    with output.claimed(plan.scans, settings):
        log.info("Looking for scans in %s", plan.scans)
        scans = find_scans(plan.scans, plan.modality)
        if not scans:
            raise InputError(f"{plan.scans} holds no NIfTI, NRRD, MetaImage or DICOM scan.")
        records = {scan.record.name: output.finished(scan.record) or scan.record for scan in scans}
        to_do = [scan for scan in scans if records[scan.record.name].status == "waiting"]
        log.info("%d found, %d to do", len(scans), len(to_do))
        if gone := output.recorded_names() - records.keys():
            log.info("%d earlier scans are gone: they leave the table, and their files stay in %s", len(gone), RESULTS)

        _write_overviews(plan, [*records.values()])  # first, so that a killed run leaves no stale table
        if not to_do:
            return [*records.values()]
        with closing(ClusterWorkers(scheduler) if scheduler else LocalWorkers(jobs)) as workers:
            start = time.monotonic()
            try:
                for count, (scan, record) in enumerate(distribute(partial(process, plan, settings), to_do, workers), 1):
                    record = records[scan.record.name] = record or scan.ended("failed", _DIED).record
                    left = timedelta(seconds=round((time.monotonic() - start) / count * (len(to_do) - count)))
                    outcome = record.summary if record.status == "done" else f"{record.status}. {record.message}"
                    log.info("[%d/%d, %s left] %s: %s", count, len(to_do), left, record.title, outcome)
            finally:
                _write_overviews(plan, [*records.values()])
    return [*records.values()]


def _write_overviews(plan: Plan, records: Sequence[ScanRecord]) -> None:
    output = OutputFolder(plan.output)
    output.save_list(records)
    write_overviews(output, plan.organs)
