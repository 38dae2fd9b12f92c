"""The files of one scan's result, be it automatic or reviewed."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from deepaction.batch.plan import Plan
from deepaction.batch.record import ScanRecord
from deepaction.files.export import write_mesh, write_report, write_segmentation
from deepaction.files.images import writing_notices
from deepaction.files.output import whole_file
from deepaction.files.picture import write_picture
from deepaction.files.segments import ExportedResult, NoDicomSeg, segments_of
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.volume import Volume


class ResultFiles:
    """Writes into `folder`, which the record calls `recorded_as`. Each format adds to `notices` what it loses."""

    def __init__(self, plan: Plan, folder: Path, recorded_as: str, record: ScanRecord, notices: Sequence[str]) -> None:
        self._plan, self._folder, self._recorded_as, self._record = plan, folder, recorded_as, record
        self._notices = list[str]()
        self._note(*notices)
        self._segmentations, self._others = list[str](), list[str]()

    @property
    def record(self) -> ScanRecord:
        """With the files written so far, and the notices as its message."""
        segmentations, others = (
            tuple(f"{self._recorded_as}/{name}" for name in names) for names in (self._segmentations, self._others)
        )
        message = " ".join(self._notices)
        return replace(self._record, segmentations=segmentations, other_files=others, message=message)

    def write_segmentation(self, result: ExportedResult, ending: str) -> None:
        """A .seg.nrrd takes the place of a DICOM SEG that the scan does not allow."""
        if (name := f"{self._record.name}.{ending}") in self._segmentations:
            return
        try:
            write_segmentation(result, self._folder / name)
        except NoDicomSeg:  # its message may quote the headers, which the table must not
            is_dicom = bool(result.scan.source_files)
            why = "the DICOM headers do not allow one" if is_dicom else "there are no DICOM files to refer to"
            self._note(f"No DICOM SEG, as {why}: the result is in .seg.nrrd.")
            self.write_segmentation(result, "seg.nrrd")
        else:
            self._note(*writing_notices(result.labelmap, name))
            self._segmentations.append(name)

    def mesh_name(self, organ: str) -> str:
        return f"{self._record.name}_{organ}.{self._plan.mesh}"

    def write_mesh(self, organ: str, mesh: Mesh | Path) -> None:
        """From a surface, or as a copy of a file."""
        name = self.mesh_name(organ)
        if isinstance(mesh, Path):
            shutil.copyfile(mesh, self._folder / name)
        else:
            write_mesh(mesh, self._folder / name)
        self._others.append(name)

    def write_report(self, report: dict[str, Any]) -> None:
        name = f"{self._record.name}.json"
        write_report(self._folder / name, report | {"notices": self._notices})
        self._others.append(name)

    def draw(self, result: ExportedResult, masks: Mapping[str, Volume], thumbnail: Path) -> None:
        """The page's picture and, if asked for, the .png. Their slices go through the least certain organ."""
        colours, name = {one.id: one.organ.colour for one in segments_of(result)}, f"{self._record.name}.png"
        outlined = [(masks[organ], colours[organ]) for organ in self._record.least_certain_first]
        with tempfile.TemporaryDirectory() as scratch_folder:
            path = (self._folder if self._plan.picture else Path(scratch_folder)) / name
            write_picture(path, result.scan, outlined, self._record.summary)
            with Image.open(path) as picture, whole_file(thumbnail) as scratch:
                slices = picture.crop((0, 0, picture.width, picture.width // 3))  # the page has the caption as text
                slices.save(scratch, "JPEG", quality=70, subsampling=0)  # full colour resolution, for the outlines
        self._others += [name] * self._plan.picture

    def _note(self, *notices: str) -> None:
        for notice in notices:
            if notice not in " ".join(self._notices):  # a review begins with the automatic result's whole message
                self._notices.append(notice)
