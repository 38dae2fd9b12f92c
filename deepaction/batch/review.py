"""Going through a batch's results: open a scan, and save its verdict with the corrected masks."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import SimpleITK as sitk

from deepaction.batch.output_folder import RESULTS, THUMBNAIL, OutputFolder
from deepaction.batch.overview import write_overviews
from deepaction.batch.plan import Plan
from deepaction.batch.record import OrganMeasurement, Review, Row, ScanRecord, Verdict, least_certain_first
from deepaction.batch.result_files import ResultFiles
from deepaction.batch.scans import source_of
from deepaction.errors import InputError
from deepaction.files.batch_folder import ACCEPTED, REVIEW_FILE, ScanSource, read_settings, scans_folder
from deepaction.files.images import read_volume
from deepaction.files.labelmaps import read_masks
from deepaction.files.output import PathLike, write_json
from deepaction.geometry.crops import as_mask_on
from deepaction.geometry.fingerprint import fingerprint
from deepaction.geometry.mask_surface import surface_of_mask
from deepaction.geometry.masks import is_cut, labelmap_of, overlap
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.organs import CHECK_THIS, ORGANS, PARTIAL
from deepaction.segmentation.corrections.layer import separate
from deepaction.segmentation.measurements import Measurements, intensity_unit, liver_to_spleen, volume_ml

Masks = Mapping[str, Volume]  # by organ: 0/1, on crops of the scan's grid

# A review always has a .seg.nrrd, which is what training reads. The last three may have been resampled.
_MOST_EXACT_FIRST = (".seg.nrrd", ".nrrd", ".mha", ".nii", ".nii.gz", ".dcm")
_USUAL_LABELS = {name: organ.label for name, organ in ORGANS.items()}


@dataclass(frozen=True, eq=False)
class OpenScan:
    row: Row
    scan: Volume
    masks: Masks  # as last saved: the review's, or else the automatic ones
    source: ScanSource

    @cached_property
    def automatic_masks(self) -> Masks:
        """Those of `masks` that are still as the agent made them."""
        # The volume tells of a file that was edited outside a review.
        return {
            name: mask
            for name, mask in self.masks.items()
            if not (organ := self.row.result.organs[name]).corrected
            and np.isclose(volume_ml(mask), organ.volume_ml, rtol=1e-3)
        }

    @property
    def expected(self) -> dict[str, tuple[float, float]]:
        """The expected Dice and mean surface error in mm of each organ with its automatic voxels and flags."""
        organs, automatic = self.row.result.organs, self.row.automatic.organs
        return {
            name: (organ.expected_dice, organ.expected_error_mm)
            for name in self.automatic_masks
            if (organ := organs[name]).expected_dice
            and organ.expected_error_mm
            and organ.flags == automatic.get(name, organ).flags
        }

    @property
    def doubtful_organ(self) -> str | None:
        """The least certain organ. None if the scan has none."""
        organs = (*self.row.automatic.least_certain_first, *self.masks)
        return next((organ for organ in organs if organ in self.masks), None)

    @property
    def doubtful_spot(self) -> np.ndarray:
        """(3,) RAS mm, on the `doubtful_organ`. Version 0.1.0 recorded none: then it is the organ's middle."""
        name = self.doubtful_organ or ""
        if (organ := self.row.automatic.organs.get(name)) and organ.least_certain:
            return np.array(organ.least_certain)
        if name not in self.masks:
            return self.scan.corners.mean(axis=0)
        return transform_points(self.masks[name].ijk_to_ras, np.argwhere(self.masks[name].array).mean(axis=0)[::-1])

    def differs_from(self, masks: Masks, modality: str | None = None) -> bool:
        """Whether these masks, or this modality, hold changes that are not saved."""
        if modality and modality != self.row.result.modality:
            return True
        masks = _in_view(masks, self.scan)
        return masks.keys() != self.masks.keys() or not all(_same(masks[name], self.masks[name]) for name in masks)


class Cohort:
    """A batch's output folder. The batch may still be running. Methods raise InputError for what they cannot do."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).resolve()
        places, settings = read_settings(self.folder)
        self._plan = Plan.outputs_in(settings, Path(str(places[0])), self.folder)
        self._has_own_model, self._output = "--model" in settings, OutputFolder(self.folder)

    def queue(self) -> list[Row]:
        """The scans that can be reviewed: the least certain first, and last those in which nothing was found."""
        return least_certain_first(row for row in self._output.rows() if row.result.status in ("done", "not found"))

    def open(self, row: Row) -> OpenScan:
        """Read a scan and its masks. Raises ScansNotFound if the scan is not where the batch found it."""
        return self._open(row, scans_folder(self.folder, row.result.path))

    def relocate(self, scans: PathLike, row: Row) -> OpenScan:
        """As `open`, from the folder that the scans have moved to. It is noted for the batch and for training too."""
        root = Path(scans).resolve()
        if not os.path.exists(root / row.result.path):
            raise InputError(f"{root} does not hold {row.result.path}. Choose the folder that the batch was run on.")
        opened = self._open(row, root)
        self._output.save_settings(root, read_settings(self.folder)[1])
        return opened

    def save(self, opened: OpenScan, masks: Masks, verdict: Verdict, modality: str | None = None) -> OpenScan:
        """Write the verdict and the masks' files, all or none. Then call `write_overviews`.

        Args:
            opened: The scan.
            masks: All its organs as the reviewer leaves them. Where two overlap, one that has grown there wins,
                and one that is new yields.
            verdict: "accepted" or "rejected".
            modality: "CT" or "MR", if the batch took the scan for the other.

        Returns:
            The scan as it is now saved.
        """
        if verdict not in get_args(Verdict):
            raise InputError(f"Unknown verdict {verdict!r}: choose accepted or rejected.")
        if modality not in (None, "CT", "MR"):
            raise InputError(f"Unknown modality {modality!r}: choose CT or MR.")
        masks = _disjoint(_in_view(masks, opened.scan), opened.masks)
        record = self._measured(opened, masks, verdict, modality)
        with self._output.new_review(verdict, record.name) as folder:
            record = self._write(opened, masks, record, folder, verdict) if masks else record
            review = Review(verdict, record, opened.source)
            write_json(folder / REVIEW_FILE, asdict(review))
        return replace(opened, row=Row(opened.row.automatic, review), masks=masks)

    def write_overviews(self) -> None:
        """Bring the table and the page up to date."""
        write_overviews(self._output, self._plan.organs)

    def _open(self, row: Row, root: Path) -> OpenScan:
        record, source, masks = row.result, source_of(row.result, root), {}
        scan = source.read(root)
        if record.fingerprint not in ("", fingerprint(scan)):
            raise InputError(f"{record.title} has changed since it was segmented. Run the batch again.")
        if record.organs:
            name = next(name for end in _MOST_EXACT_FIRST for name in record.segmentations if name.endswith(end))
            masks = read_masks(self.folder / name, scan, self._labels(record))
        return OpenScan(row, scan, masks, source)

    def _labels(self, record: ScanRecord) -> dict[str, int]:
        """Version 0.1.0 recorded no values. Those of a user's own model are told by their volumes."""
        labels = {name: organ.label or _USUAL_LABELS.get(name, 0) for name, organ in record.organs.items()}
        readable = [name for name in record.segmentations if not name.endswith(".dcm")]
        if self._has_own_model and readable and not all(organ.label for organ in record.organs.values()):
            labelmap = read_volume(self.folder / readable[0])
            counts = np.sum([np.bincount(plane.ravel(), minlength=256) for plane in labelmap.array], axis=0)
            volumes_ml = counts[1:] * labelmap.voxel_ml
            labels = {name: 1 + int(np.abs(volumes_ml - one.volume_ml).argmin()) for name, one in record.organs.items()}
        return labels

    def _measured(self, opened: OpenScan, masks: Masks, verdict: Verdict, modality: str | None) -> ScanRecord:
        before, scan, organs = replace(opened.row, note="").result, opened.scan, {}
        for name, label in self._labels_for(masks, before).items():
            mask, earlier = masks[name], before.organs.get(name)
            if earlier and name in opened.automatic_masks and _same(mask, opened.masks[name]):
                # The volume's range depends on "check this", which an accepted review no longer has.
                flags = opened.row.automatic.organs.get(name, earlier).flags
                organ = replace(earlier, label=label, flags=flags)
            else:
                is_partial = is_cut(mask, scan) or (earlier is not None and PARTIAL in earlier.flags)
                organ = OrganMeasurement(0.0, (PARTIAL,) * is_partial, None, label=label, corrected=True)
            organ = organ.with_figures(Measurements.of(mask, scan, organ.expected_dice, organ.flags))
            flags = tuple(flag for flag in organ.flags if flag != CHECK_THIS or verdict != ACCEPTED)
            organs[name] = replace(organ, flags=flags)
        modality = modality or before.modality
        unit = intensity_unit(scan, modality or scan.modality)
        return replace(
            before,
            status="done" if organs else "not found",
            message=before.message if bool(organs) == bool(before.organs) else "",
            modality=modality,
            organs=organs,
            not_found=tuple(name for name in self._plan.organs if name not in organs),
            segmentations=(),
            other_files=(),
            fingerprint=fingerprint(scan),
            intensity_unit=unit,
            liver_to_spleen=liver_to_spleen(masks, scan, unit),
        )

    def _labels_for(self, masks: Masks, record: ScanRecord) -> dict[str, int]:
        """In rising order. An organ that the reviewer has added gets the value that it has in the other scans."""
        labels = {name: label for name, label in self._labels(record).items() if label}
        if masks.keys() - labels.keys():
            others = (pair for row in self._output.rows() for pair in row.result.organs.items())
            labels = {name: organ.label for name, organ in others if organ.label} | labels
        for name in masks:
            if name not in labels:
                usual = _USUAL_LABELS.get(name, 0)
                is_free = usual and usual not in labels.values()
                labels[name] = usual if is_free else 1 + max(len(ORGANS), *labels.values(), 0)
        return {name: labels[name] for name in sorted(masks, key=labels.__getitem__)}

    def _write(self, opened: OpenScan, masks: Masks, record: ScanRecord, folder: Path, verdict: str) -> ScanRecord:
        plan, result = self._plan, _Exported.of(opened.scan, masks, record)
        files = ResultFiles(plan, folder, f"{verdict}/{record.name}", record, [record.message])
        for ending in *plan.formats, "seg.nrrd":
            files.write_segmentation(result, ending)
        for name, organ in record.organs.items() if plan.mesh else ():
            automatic = self.folder / RESULTS / files.mesh_name(name)
            is_same = not organ.corrected and automatic.exists()
            files.write_mesh(name, automatic if is_same else surface_of_mask(masks[name]))
        if plan.report:
            files.write_report(self._report(record) | {"verdict": verdict})
        files.draw(result, masks, folder / THUMBNAIL)
        return files.record

    def _report(self, record: ScanRecord) -> dict[str, Any]:
        """The automatic report, which has the agent's steps, with the reviewed figures."""
        report: dict[str, Any] = {"model": record.model, "organs": {}}
        with suppress(OSError, ValueError, TypeError):
            report |= json.loads((self.folder / RESULTS / f"{record.name}.json").read_bytes())
        organs = {name: report["organs"].get(name, {}) | organ.report() for name, organ in record.organs.items()}
        ratio = record.liver_to_spleen and record.liver_to_spleen.report()
        changed = {"organs": organs, "liver_to_spleen": ratio, "not_found": record.not_found}
        return report | changed | {"modality": record.modality, "intensity_unit": record.intensity_unit}


class _ExportedOrgan(NamedTuple):
    label: int
    flags: tuple[str, ...]
    model_name: str
    corrected: bool


class _Exported(NamedTuple):
    scan: Volume
    labelmap: sitk.Image
    organs: dict[str, _ExportedOrgan]

    @classmethod
    def of(cls, scan: Volume, masks: Masks, record: ScanRecord) -> "_Exported":
        organs = {
            name: _ExportedOrgan(organ.label or 0, organ.flags, record.model, organ.corrected)
            for name, organ in record.organs.items()
        }
        return cls(scan, labelmap_of({organ.label: masks[name] for name, organ in organs.items()}, scan), organs)


def _in_view(masks: Masks, scan: Volume) -> dict[str, Volume]:
    """Cropped copies, without the empty ones."""
    return {name: part for name, mask in masks.items() if (part := as_mask_on(mask, scan)).array.any()}


def _same(a: Volume, b: Volume) -> bool:
    """Whether two masks on one grid have the same voxels."""
    return np.count_nonzero(a.array) == np.count_nonzero(b.array) == np.count_nonzero(np.minimum(*overlap(a, b)))


def _disjoint(masks: dict[str, Volume], before: Masks) -> dict[str, Volume]:
    """Changes the masks in place. A shared voxel goes to an organ that has grown since `before`, but not a new one."""
    names = sorted(masks, key=lambda name: name not in before)
    separate([masks[name] for name in names], [before.get(name, masks[name]) for name in names], [()] * len(names))
    return {name: mask for name, mask in masks.items() if mask.array.any()}
