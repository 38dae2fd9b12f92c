"""A worker's job: from one scan to its files and its record."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from deepaction.batch.output_folder import RESULTS, OutputFolder, differences
from deepaction.batch.plan import Plan
from deepaction.batch.record import OrganMeasurement, ScanRecord
from deepaction.batch.result_files import ResultFiles
from deepaction.batch.scans import FoundScan, without_root
from deepaction.errors import InputError, OrganNotFound
from deepaction.files.batch_folder import is_batch_folder
from deepaction.files.model_file import CT_MODELS
from deepaction.geometry.fingerprint import fingerprint
from deepaction.geometry.volume import Volume

if TYPE_CHECKING:
    from deepaction.segmentation.organ_result import OrganResult
    from deepaction.segmentation.segment import Segmentation


def process(plan: Plan, settings: dict[str, Any], scan: FoundScan) -> ScanRecord:
    """Segment and write one scan. Its own errors go into its record; one that every scan would meet is raised."""
    output = OutputFolder(plan.output)
    if not (plan.scans.is_dir() and is_batch_folder(plan.output)):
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
    return replace(record.with_note(why), status="failed")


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
    record = replace(scan.record, fingerprint=fingerprint(volume))
    try:
        result = _segment(plan, volume)
    except OrganNotFound as error:
        return replace(record, status="not found", message=str(error), not_found=plan.organs)
    except InputError as error:
        return replace(record, status="refused", message=str(error))

    record = replace(
        record,
        status="done",
        modality=result.modality,
        model=result.model_name,
        organs={name: _measurement(organ) for name, organ in result.organs.items()},
        not_found=result.not_found,
        intensity_unit=result.intensity_unit,
        liver_to_spleen=result.liver_to_spleen,
    )
    files = ResultFiles(plan, plan.output / RESULTS, RESULTS, record, result.notices)
    for ending in plan.formats:
        with _collecting_errors(errors):
            files.write_segmentation(result, ending)
    with _collecting_errors(errors):
        for name, organ in result.organs.items() if plan.mesh else ():
            files.write_mesh(name, organ.surface)
        if plan.report:
            files.write_report(result.report())
    with _collecting_errors(errors):
        masks = {name: organ.mask for name, organ in result.organs.items()}
        files.draw(result, masks, OutputFolder(plan.output).thumbnail(record))
    return files.record


def _measurement(organ: "OrganResult") -> OrganMeasurement:
    r, a, s = organ.least_certain.round(1).tolist()
    expected = organ.expected_surface_error_mm, organ.expected_dice
    return OrganMeasurement(organ.volume_ml, organ.flags, *expected, (r, a, s), organ.label).with_figures(
        organ.measurements
    )
