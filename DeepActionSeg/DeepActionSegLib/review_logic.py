"""Going through a batch's results in the scene, one scan at a time."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from deepaction.errors import InputError
from deepaction.files.batch_folder import ScansNotFound
from deepaction.slicer_support.background import Progress, background
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.organ_segment import OrganSegment
from DeepActionSegLib.review_nodes import ReviewNodes
from DeepActionSegLib.segment_writer import show_in_3d

if TYPE_CHECKING:
    from deepaction.batch.record import Row, Verdict
    from deepaction.batch.review import Cohort, OpenScan


class ReviewLogic:
    """It asks nothing: `ReviewControls` does, before any call that would drop the user's work."""

    def __init__(self, logic: DeepActionSegLogic) -> None:
        self._logic = logic
        self.cohort: Cohort | None = None
        self.queue: list[Row] = []  # least certain first
        self.position: int | None = None  # in the queue, also of a scan that could not be read
        self.nodes: ReviewNodes | None = None
        # Given the reason, it returns the folder that the scans have moved to.
        self.ask_for_scans: Callable[[ScansNotFound], Path] | None = None

    @property
    def next_unreviewed(self) -> int | None:
        """The next after `position`, going round."""
        start = 0 if self.position is None else self.position + 1
        order = *range(start, len(self.queue)), *range(start)
        return next((number for number in order if not self.queue[number].verdict), None)

    def begin(self, folder: Path | str) -> None:
        """Take up a batch's output folder, with no scan open yet."""

        def read(_progress: Progress) -> tuple["Cohort", list["Row"]]:
            from deepaction.batch.review import Cohort  # pydicom is slow to import

            cohort = Cohort(folder)
            if not (queue := cohort.queue()):
                raise InputError(f"The batch in {folder} has no result to review.")
            if any(row.verdict for row in queue):
                with suppress(InputError):  # in case of a crash right after a verdict; the next one reports a fault
                    cohort.write_overviews()
            return cohort, queue

        cohort, queue = background.run(read, "Reading the batch…")
        self.end()
        self.cohort, self.queue = cohort, queue

    def end(self) -> None:
        self.close_scan()
        self.cohort, self.queue = None, []

    def open_scan(self, position: int) -> None:
        """Load a scan in place of the open one, and make its least certain organ the one to correct."""
        self.close_scan()
        self.position = position
        self._read_queue()  # a batch may be running, or someone else reviewing
        if self.position is None:
            raise InputError("The scan is no longer among the batch's results.")
        opened = self._read(self.queue[self.position])
        logic, record = self._logic, opened.row.result
        self.nodes = ReviewNodes(opened)
        logic.take_up(self.nodes.volume, self.nodes.segmentation, opened.expected)
        logic.modality = record.modality if record.modality in ("CT", "MR") else None
        if opened.doubtful_organ:
            logic.work_on(OrganSegment(self.nodes.segmentation, opened.doubtful_organ))
        show_in_3d(self.nodes.segmentation, True)

    def close_scan(self) -> None:
        """Remove the scan's own nodes, with any steps and points on it."""
        if self.nodes is not None:
            if self._logic.volume is self.nodes.volume:
                self._logic.volume = None
            self.nodes.remove()
        self.nodes = self.position = None

    def save(self, verdict: "Verdict") -> None:
        """Save the open scan's verdict with its segments as they are. Then call `write_overviews`."""
        cohort, nodes, logic = self.cohort, self.nodes, self._logic
        if cohort is None or nodes is None or self.position is None:
            raise InputError("No scan is open for review.")
        if logic.volume is nodes.volume and logic.output not in (None, nodes.segmentation):
            raise InputError(f"The review saves {nodes.segmentation.GetName()}: choose that as the output first.")
        masks, modality = nodes.masks(), nodes.modality

        def write(progress: Progress) -> "OpenScan":
            progress.cancellable = False
            return cohort.save(nodes.opened, masks, verdict, modality)

        nodes.opened = background.run(write, "Saving the review…")
        self.queue[self.position] = nodes.opened.row

    def write_overviews(self) -> None:
        """Bring the batch's table and page up to date, and the queue."""
        if cohort := self.cohort:
            self._read_queue()
            try:
                background.run(lambda _progress: cohort.write_overviews(), "Writing the table and the page…")
            except InputError as error:
                raise InputError(
                    f"The verdict is saved, and the next one will bring the table up to date. {error}"
                ) from error

    def _read_queue(self) -> None:
        if cohort := self.cohort:
            name = None if self.position is None else self.queue[self.position].automatic.name
            self.queue = background.run(lambda _progress: cohort.queue(), "Reading the batch…")
            self.position = next((n for n, row in enumerate(self.queue) if row.automatic.name == name), None)

    def _read(self, row: "Row") -> "OpenScan":
        cohort = self.cohort
        assert cohort is not None
        try:
            return background.run(lambda _progress: cohort.open(row), "Reading the scan…")
        except ScansNotFound as error:
            if self.ask_for_scans is None:
                raise
            folder = self.ask_for_scans(error)
        return background.run(lambda _progress: cohort.relocate(folder, row), "Reading the scan…")
