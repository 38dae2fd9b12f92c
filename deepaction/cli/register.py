"""`deepaction register`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from deepaction.cli.options import (
    Subparsers,
    add_model_and_device,
    add_settings,
    given_settings,
    native_output_hidden,
    say,
)
from deepaction.errors import InputError
from deepaction.files.output import all_or_nothing, check_outputs

if TYPE_CHECKING:
    from deepaction.geometry.volume import Volume
    from deepaction.registration.result import Registration


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("register", help="correct brain shift from intra-operative ultrasound")
    parser.add_argument(
        "--mri",
        type=Path,
        required=True,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="T1, contrast T1, FLAIR or T2; or several, registered to each other",
    )
    parser.add_argument(
        "--series", nargs="+", action="extend", help="for each MRI, which DICOM series or 4D volume, by its number"
    )
    parser.add_argument("--us", type=Path, required=True, metavar="FILE", help="the tracked 3D sweep, 0 outside it")
    parser.add_argument("--us-series", metavar="N", help="which DICOM series or 4D volume of the sweep")
    parser.add_argument("--landmarks", type=Path, metavar="FILE", help=".mrk.json, .fcsv, .tag, .csv or .tsv")
    parser.add_argument("--landmarks-on", choices=("mri", "ultrasound"), default="mri", help="default: mri")
    parser.add_argument("--coordinates", type=str.upper, choices=("RAS", "LPS"), help="for a CSV that does not say")
    parser.add_argument(
        "-o", "--output", type=Path, help="the corrected landmarks or, named as an image, the warped MRI"
    )
    parser.add_argument(
        "--warped", type=Path, metavar="FILE", help="the first MRI, warped: .nii.gz, .nii, .nrrd or .mha"
    )
    parser.add_argument("--transform", type=Path, metavar="FILE", help="the whole correction: .h5, .nrrd or .mha")
    parser.add_argument("--rigid", type=Path, metavar="FILE", help="its best rigid fit: .tfm, .h5, .txt or .mat")
    add_model_and_device(parser, "numpy")
    add_settings(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from deepaction.files.images import data_files, image_stem, read_volume, write_image, writing_notices
    from deepaction.files.landmarks import Landmarks, read_landmarks, write_landmarks
    from deepaction.files.transforms import write_field, write_linear

    outputs = [options.output, options.warped, options.transform, options.rigid]
    if not any(outputs):
        raise InputError("Name at least one output: -o, --warped, --transform or --rigid.")
    series = options.series or [None] * len(options.mri)
    if len(series) != len(options.mri):
        raise InputError(f"--series needs one number for each MRI: got {len(series)} for {len(options.mri)}.")
    image_output, landmark_output = None, options.output
    if options.output and image_stem(options.output) is not None:
        image_output, landmark_output = options.output, None
    _check_endings(options, landmark_output)
    images = [file for scan in (*options.mri, options.us) for file in data_files(scan)]
    check_outputs(outputs, [*images, options.landmarks, options.model])
    landmarks = options.landmarks and read_landmarks(
        options.landmarks, options.coordinates, second_volume=options.landmarks_on == "ultrasound"
    )
    with native_output_hidden():
        mris, ultrasound = list(map(read_volume, options.mri, series)), _read_sweep(options)

    from deepaction.registration.register import register

    points, labels = (landmarks.points, landmarks.labels) if landmarks else (None, [])
    result = register(
        mris,
        ultrasound,
        points,
        points_on=options.landmarks_on,
        model=options.model,
        device=options.device,
        settings=given_settings(options),
    )

    scans = {f"MRI {n}" if len(mris) > 1 else "MRI": mri for n, mri in enumerate(mris, 1)} | {"Ultrasound": ultrasound}
    notices = [f"{name}: {notice}" for name, scan in scans.items() for notice in scan.notices]
    notices += result.notices
    with native_output_hidden(), all_or_nothing():
        for path in filter(None, (options.warped, image_output)):
            write_image(warped := result.warped_mri(), path)
            notices += writing_notices(warped, path)
        if options.transform:
            write_field(result.displacement_field, options.transform)
        if options.rigid:
            write_linear(result.rigid, options.rigid)
        if landmark_output:
            write_landmarks(landmark_output, Landmarks(result.points, labels), result.columns())
    say(*result.summary(), *_table(result, list(labels)), *notices)


def _read_sweep(options: argparse.Namespace) -> "Volume":
    from deepaction.files.images import read_volume

    try:
        return read_volume(options.us, options.us_series)
    except InputError as error:  # --series is for the MRIs
        raise InputError(str(error).replace("with --series", "with --us-series")) from error


def _check_endings(options: argparse.Namespace, landmark_output: Path | None) -> None:
    from deepaction.files.images import writable_ending
    from deepaction.files.landmarks import landmark_ending
    from deepaction.files.transforms import FIELD_ENDINGS, LINEAR_ENDINGS, require_ending

    if landmark_output and not options.landmarks:
        raise InputError(f"Without --landmarks the output is the warped MRI: name it .nii.gz, not {options.output}.")
    if landmark_output:
        landmark_ending(landmark_output)
    if options.warped:
        writable_ending(options.warped)
    for path, endings in ((options.transform, FIELD_ENDINGS), (options.rigid, LINEAR_ENDINGS)):
        if path:
            require_ending(path, endings)


def _table(result: "Registration", labels: list[str]) -> list[str]:
    heading = f"{'landmark':<20}{'error bound mm':>16}{'shift mm':>10}{'expected error mm':>20}"
    rows = zip(labels, result.error_bound_mm, result.shift_mm, result.expected_error_mm, strict=True)
    return [heading] * bool(labels) + [
        f"{label or n + 1:<20}{bound:16.1f}{shift:10.1f}{error:20.1f}"
        + "  extrapolated: outside the sweep or the MRI" * int(result.extrapolated[n])
        for n, (label, bound, shift, error) in enumerate(rows)
    ]
