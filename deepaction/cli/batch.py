"""`deepaction batch`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from deepaction.cli.options import (
    Subparsers,
    add_model_and_device,
    add_organs,
    add_settings,
    given_settings,
    say,
    show_progress,
)
from deepaction.errors import InputError, OrganNotFound
from deepaction.modality import modality_code
from deepaction.organs import ORGANS, require_known

if TYPE_CHECKING:
    from deepaction.batch.plan import Plan

_FORMATS = ("seg.nrrd", "nii.gz", "nii", "nrrd", "mha", "dcm")


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("batch", help="segment every CT and MRI in a folder; run it again to resume")
    parser.add_argument("scans", type=Path, metavar="FOLDER", help="scans or DICOM studies, at any depth")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FOLDER", help="for the segmentations, table and page"
    )
    add_organs(parser)
    parser.add_argument(
        "--format",
        action="extend",
        nargs="+",
        type=_ending,
        choices=_FORMATS,
        metavar="ENDING",
        help="seg.nrrd (the default), nii.gz, nii, nrrd, mha, or dcm for DICOM SEG",
    )
    parser.add_argument("--mesh", type=_ending, choices=("stl", "ply", "vtp"), help="also each organ's surface, in LPS")
    parser.add_argument("--report", action="store_true", help="also a JSON report for each scan")
    parser.add_argument("--picture", action="store_true", help="also a full-size picture of each scan")
    parser.add_argument(
        "--modality",
        type=modality_code,
        choices=("CT", "MR"),
        help="treat all scans as this modality: skips other DICOM series, and accepts mirrored scans",
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, metavar="N", help="scans at a time on this computer (default: 1)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="use the workers of this Dask scheduler")
    add_model_and_device(parser)
    add_settings(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from deepaction.batch.batch import run_batch
    from deepaction.batch.output_folder import PAGE, TABLE
    from deepaction.batch.record import status_counts

    if options.jobs is not None and options.jobs < 1:
        raise InputError(f"--jobs must be at least 1, got {options.jobs}.")
    show_progress()
    records = run_batch(_plan(options), options.jobs or 1, options.scheduler)
    say(f"{status_counts(records)}. See {options.output / TABLE} and {options.output / PAGE}")
    statuses = {record.status for record in records} - {"skipped"}
    if "done" not in statuses:
        raise (OrganNotFound if statuses == {"not found"} else InputError)("No scan was segmented: the table says why.")


def _ending(text: str) -> str:
    return text.lower().removeprefix(".")


def _plan(options: argparse.Namespace) -> "Plan":
    """Organs and formats come in a fixed order, so that a resume may name them in any."""
    from deepaction.batch.plan import Plan
    from deepaction.files.model_file import model_path, read_model

    model = model_path(options.model).absolute() if options.model else None
    known = read_model(model, "segment")[0].get("organs", []) if model else [*ORGANS]
    organs = options.organ or (known if model else ["liver"])
    for organ in organs:
        require_known(organ, known)
    return Plan(
        scans=options.scans.resolve(),
        output=options.output.resolve(),
        organs=tuple(organ for organ in known if organ in organs),
        formats=tuple(ending for ending in _FORMATS if ending in (options.format or _FORMATS[:1])),
        mesh=options.mesh,
        report=options.report,
        picture=options.picture,
        model=str(model) if model else None,
        modality=options.modality,
        episode=given_settings(options),
        device=options.device,
    )
