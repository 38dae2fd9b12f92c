"""A worker's job: from one scan to its files and its record."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from deepaction.batch.output_folder import RESULTS, SETTINGS_FILE, OutputFolder, differences
from deepaction.batch.plan import Plan
from deepaction.batch.record import OrganMeasurement, ScanRecord
from deepaction.batch.scans import FoundScan, without_root
from deepaction.errors import InputError, OrganNotFound
from deepaction.files.export import write_mesh, write_report, write_segmentation
from deepaction.files.images import writing_notices
from deepaction.files.model_file import CT_MODELS
from deepaction.files.output import whole_file
from deepaction.files.picture import write_picture
from deepaction.files.segments import NoDicomSeg, segments_of
from deepaction.geometry.volume import Volume

if TYPE_CHECKING:
    from deepaction.segmentation.segment import Segmentation

_THUMBNAIL_WIDTH = 780


def process(plan: Plan, settings: dict[str, Any], scan: FoundScan) -> ScanRecord:
    """Segment and write one scan. Its own errors go into its record; one that every scan would meet is raised."""
    output = OutputFolder(plan.output)
    if not (plan.scans.is_dir() and (plan.output / SETTINGS_FILE).is_file()):
        raise InputError(f"A worker cannot see {plan.scans} and {plan.output}: share both under these paths.")
    if changes := differences(plan.settings(), settings):
        raise InputError(f"A worker has {changes}. Give every worker the same DeepAction and models.")
    _check_options(plan)
    if recorded := output.finished(scan.record):  # by a worker that died before it returned
        return recorded
    record, errors = scan.record, list[str]()
    with _collecting_errors(errors):
        output.supersede(record)
        record = _segment_and_write(plan, scan, errors)
        if not errors:  # else the next run tries again
            output.save(record)
    if not errors:
        return record
    why = without_root(without_root(errors[0], plan.output), plan.scans)
    return replace(record, status="failed", message=f"{why} {record.message}".strip())


@contextmanager
def _collecting_errors(errors: list[str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        errors.append(str(error) if isinstance(error, InputError) else f"Unexpected {type(error).__name__}: {error}")


def _check_options(plan: Plan) -> None:
    from deepaction.segmentation.model import load_model

    replace(load_model(plan.model or CT_MODELS["liver"], plan.device).spec.settings, **plan.episode)


def _segment(plan: Plan, volume: Volume) -> "Segmentation":
    from deepaction.segmentation.segment import segment

    return segment(
        volume, plan.organs, model=plan.model, device=plan.device, modality=plan.modality, settings=plan.episode
    )


def _segment_and_write(plan: Plan, scan: FoundScan, errors: list[str]) -> ScanRecord:
    """An output that cannot be written adds to `errors`. The record keeps its figures and its other files."""
    volume = scan.read()
    try:
        result = _segment(plan, volume)
    except OrganNotFound as error:
        return replace(scan.ended("not found", str(error)).record, not_found=plan.organs)
    except InputError as error:
        return scan.ended("refused", str(error)).record

    organs = {
        name: OrganMeasurement(o.volume_ml, o.flags, o.expected_surface_error_mm) for name, o in result.organs.items()
    }
    record = replace(scan.record, status="done", modality=result.modality, model=result.model_name)
    record = replace(record, organs=organs, not_found=result.not_found)
    segmentations, others, notices = list[str](), list[str](), list(result.notices)
    for ending in plan.formats:
        with _collecting_errors(errors):
            segmentations.append(_write_segmentation(plan, result, f"{RESULTS}/{record.name}", ending, notices))
    distinct_notices = tuple(dict.fromkeys(notices))
    with _collecting_errors(errors):
        others += _write_meshes_and_report(plan, result, record, distinct_notices)
    with _collecting_errors(errors):
        others += _draw(plan, result, record)
    record = replace(record, segmentations=tuple(dict.fromkeys(segmentations)), other_files=tuple(others))
    return replace(record, message=" ".join(distinct_notices))


def _write_segmentation(plan: Plan, result: "Segmentation", stem: str, ending: str, notices: list[str]) -> str:
    """Write one format, and return the file's name. Adds to `notices`."""
    name = f"{stem}.{ending}"
    try:
        write_segmentation(result, plan.output / name)
    except NoDicomSeg:  # its message may quote the headers, which the table must not
        why = (
            "the DICOM headers do not allow one" if result.scan.source_files else "there are no DICOM files to refer to"
        )
        notices.append(f"No DICOM SEG, as {why}: the result is in .seg.nrrd.")
        return _write_segmentation(plan, result, stem, "seg.nrrd", notices)
    notices += writing_notices(result.labelmap, name)
    return name


def _write_meshes_and_report(
    plan: Plan, result: "Segmentation", record: ScanRecord, notices: tuple[str, ...]
) -> tuple[str, ...]:
    names = []
    for name, organ in result.organs.items() if plan.mesh else ():
        names.append(f"{RESULTS}/{record.name}_{name}.{plan.mesh}")
        write_mesh(organ.mesh, plan.output / names[-1])
    if plan.report:
        names.append(f"{RESULTS}/{record.name}.json")
        write_report(plan.output / names[-1], result.report() | {"notices": notices})
    return tuple(names)


def _draw(plan: Plan, result: "Segmentation", record: ScanRecord) -> tuple[str, ...]:
    """The thumbnail and, if asked for, the picture. Their slices go through the least certain organ."""
    segments = sorted(segments_of(result), key=lambda one: record.organs[one.id].uncertainty, reverse=True)
    masks, name = [(result.organs[one.id].mask, one.organ.colour) for one in segments], f"{RESULTS}/{record.name}.png"
    with tempfile.TemporaryDirectory() as folder:
        path = plan.output / name if plan.picture else Path(folder, "picture.png")
        write_picture(path, result.scan, masks, record.summary)
        with Image.open(path) as picture, whole_file(OutputFolder(plan.output).thumbnail(record)) as scratch:
            slices = picture.crop((0, 0, picture.width, picture.width // 3))  # the page has the caption as text
            slices.thumbnail((_THUMBNAIL_WIDTH, _THUMBNAIL_WIDTH))
            slices.save(scratch, "JPEG", quality=75, subsampling=0)  # full colour resolution, for the thin outlines
    return (name,) * plan.picture
