"""A worker's job: from one scan to its files and its row."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from deepaction.cohorts.plan import Plan
from deepaction.cohorts.row import Measure, Row
from deepaction.cohorts.scans import FoundScan, without_root
from deepaction.cohorts.store import RESULTS, SETTINGS_FILE, Store, differences
from deepaction.errors import InputError, OrganNotFound
from deepaction.files.export import write_report, write_segmentation
from deepaction.files.images import writing_notices
from deepaction.files.meshes import write_mesh
from deepaction.files.model_file import CT_MODELS
from deepaction.files.output import whole_file
from deepaction.files.picture import write_picture
from deepaction.files.segments import segments_of
from deepaction.geometry.volume import Volume

if TYPE_CHECKING:
    from deepaction.tasks.segment import Segmentation

_THUMBNAIL_WIDTH = 780


def process(plan: Plan, settings: dict[str, Any], scan: FoundScan) -> Row:
    """A fault of the scan ends up in its row. One that every scan would meet is raised, and ends the batch."""
    store = Store(plan.output)
    if not (plan.scans.is_dir() and (plan.output / SETTINGS_FILE).is_file()):
        raise InputError(f"A worker cannot see {plan.scans} and {plan.output}: share both under these paths.")
    if changes := differences(plan.settings(), settings):
        raise InputError(f"A worker has {changes}. Give every worker the same DeepAction and models.")
    _check_options(plan)
    if recorded := store.finished(scan.row):  # by a worker that died before it could say so
        return recorded
    try:
        store.set_aside(scan.row)
        row = _segment_and_write(plan, scan)
        store.record(row)
    except Exception as error:  # not recorded, so that the next run tries again
        why = error if isinstance(error, InputError) else f"Unexpected {type(error).__name__}: {error}"
        return scan.ended("failed", without_root(without_root(why, plan.output), plan.scans)).row
    return row


def _check_options(plan: Plan) -> None:
    from deepaction.agent.device import choose_device
    from deepaction.agent.model import load_model

    replace(load_model(plan.model or CT_MODELS["liver"], choose_device(plan.device)).spec.settings, **plan.episode)


def _segment(plan: Plan, volume: Volume) -> "Segmentation":
    from deepaction.tasks.segment import segment

    return segment(
        volume, plan.organs, model=plan.model, device=plan.device, modality=plan.modality, settings=plan.episode
    )


def _segment_and_write(plan: Plan, scan: FoundScan) -> Row:
    volume = scan.read()
    try:
        result = _segment(plan, volume)
    except OrganNotFound as error:
        return replace(scan.ended("not found", str(error)).row, not_found=plan.organs)
    except InputError as error:
        return scan.ended("refused", str(error)).row

    organs = {name: Measure(o.volume_ml, o.flags, o.expected_surface_error_mm) for name, o in result.organs.items()}
    row = replace(scan.row, status="done", modality=result.modality, model=result.model_name)
    row = replace(row, organs=organs, not_found=result.not_found)
    segmentations, notices = _write_segmentations(plan, result, row)
    notices = result.notices + notices
    others = _write_meshes_and_report(plan, result, row, notices) + _draw(plan, result, row)
    return replace(row, message=" ".join(notices), segmentations=segmentations, other_files=others)


def _write_segmentations(plan: Plan, result: "Segmentation", row: Row) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The files' names, and notices."""
    formats, notices = plan.formats, list[str]()
    if "dcm" in formats and not result.scan.source_files:
        formats = tuple(dict.fromkeys("seg.nrrd" if one == "dcm" else one for one in formats))
        notices.append("No DICOM SEG, as there are no DICOM files to refer to: the result is in .seg.nrrd.")
    names = tuple(f"{RESULTS}/{row.name}.{ending}" for ending in formats)
    for name in names:
        write_segmentation(result, plan.output / name)
        notices += writing_notices(result.labelmap, name)
    return names, tuple(dict.fromkeys(notices))


def _write_meshes_and_report(plan: Plan, result: "Segmentation", row: Row, notices: tuple[str, ...]) -> tuple[str, ...]:
    names = []
    for name, organ in result.organs.items() if plan.mesh else ():
        names.append(f"{RESULTS}/{row.name}_{name}.{plan.mesh}")
        write_mesh(organ.mesh, plan.output / names[-1])
    if plan.report:
        names.append(f"{RESULTS}/{row.name}.json")
        write_report(plan.output / names[-1], result.report() | {"notices": notices})
    return tuple(names)


def _draw(plan: Plan, result: "Segmentation", row: Row) -> tuple[str, ...]:
    """The thumbnail and, if asked for, the picture. Their slices go through the least certain organ."""
    segments = sorted(segments_of(result), key=lambda one: row.organs[one.id].doubt, reverse=True)
    masks, name = [(result.organs[one.id].mask, one.organ.colour) for one in segments], f"{RESULTS}/{row.name}.png"
    with tempfile.TemporaryDirectory() as folder:
        path = plan.output / name if plan.picture else Path(folder, "picture.png")
        write_picture(path, result.scan, masks, row.summary)
        with Image.open(path) as picture, whole_file(Store(plan.output).thumbnail(row)) as scratch:
            slices = picture.crop((0, 0, picture.width, picture.width // 3))  # the page has the caption as text
            slices.thumbnail((_THUMBNAIL_WIDTH, _THUMBNAIL_WIDTH))
            slices.save(scratch, "JPEG", quality=75, subsampling=0)  # full colour resolution, for the thin outlines
    return (name,) * plan.picture
