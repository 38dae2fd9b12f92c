"""`deepaction register`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from deepaction.cli.options import (
    Subparsers,
    add_model_and_device,
    add_settings,
    given_settings,
    import_torch_quickly,
    native_output_hidden,
    say,
)
from deepaction.errors import InputError
from deepaction.files.output import all_or_nothing, check_outputs

if TYPE_CHECKING:
    from deepaction.tasks.registration import Registration


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("register", help="correct brain shift from intra-operative ultrasound")
    parser.add_argument("--mri", type=Path, required=True, metavar="FILE", help="T1, contrast T1, FLAIR or T2")
    parser.add_argument("--series", help="which of the MRI's DICOM series or 4D volumes, by its number")
    parser.add_argument("--us", type=Path, required=True, metavar="FILE", help="the tracked 3D sweep, 0 outside it")
    parser.add_argument("--landmarks", type=Path, metavar="FILE", help=".mrk.json, .fcsv, .tag or .csv")
    parser.add_argument("--landmarks-on", choices=("mri", "ultrasound"), default="mri", help="default: mri")
    parser.add_argument("--coordinates", type=str.upper, choices=("RAS", "LPS"), help="for a CSV that does not say")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="the corrected landmarks or, named as an image, the warped MRI"
    )
    parser.add_argument("--warped", type=Path, metavar="FILE", help="the warped MRI: .nii.gz, .nii, .nrrd or .mha")
    parser.add_argument("--transform", type=Path, metavar="FILE", help="the whole correction: .h5, .nrrd or .mha")
    parser.add_argument("--rigid", type=Path, metavar="FILE", help="its best rigid fit: .tfm, .h5, .txt or .mat")
    add_model_and_device(parser)
    add_settings(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from deepaction.files.images import data_files, image_stem, read_volume, write_image, writing_notices
    from deepaction.files.landmarks import Landmarks, read_landmarks, write_landmarks
    from deepaction.files.transforms import write_field, write_linear

    wants_image = image_stem(options.output) is not None
    _check_endings(options, wants_image)
    outputs = [options.output, options.warped, options.transform, options.rigid]
    check_outputs(outputs, [*data_files(options.mri), *data_files(options.us), options.landmarks, options.model])
    landmarks = options.landmarks and read_landmarks(
        options.landmarks, options.coordinates, second_volume=options.landmarks_on == "ultrasound"
    )
    with native_output_hidden():
        mri, ultrasound = read_volume(options.mri, options.series), read_volume(options.us)

    import_torch_quickly()
    from deepaction.tasks.register import registration_episode
    from deepaction.tasks.registration import Registration

    points, labels = (landmarks.points, landmarks.labels) if landmarks else (None, [])
    episode = registration_episode(
        mri, ultrasound, points, points_on=options.landmarks_on, model=options.model, device=options.device
    )
    episode.settings = replace(episode.settings, **given_settings(options))
    episode.run()
    result = Registration.from_episode(episode)

    notices = [
        f"{name}: {notice}" for name, scan in (("MRI", mri), ("Ultrasound", ultrasound)) for notice in scan.notices
    ]
    with native_output_hidden(), all_or_nothing():
        for path in filter(None, (options.warped, options.output if wants_image else None)):
            write_image(warped := result.warped_mri(), path)
            notices += writing_notices(warped, path)
        if options.transform:
            write_field(result.displacement_field, options.transform)
        if options.rigid:
            write_linear(result.rigid, options.rigid)
        if not wants_image:
            write_landmarks(options.output, Landmarks(result.points, labels), result.columns())
    say(_summary(result, list(labels)), *notices)


def _check_endings(options: argparse.Namespace, wants_image: bool) -> None:
    from deepaction.files.images import writable_ending
    from deepaction.files.landmarks import landmark_ending
    from deepaction.files.transforms import FIELD_ENDINGS, LINEAR_ENDINGS, require_ending

    if not wants_image and not options.landmarks:
        raise InputError(f"Without --landmarks the output is the warped MRI: name it .nii.gz, not {options.output}.")
    if not wants_image:
        landmark_ending(options.output)
    if options.warped:
        writable_ending(options.warped)
    for path, endings in ((options.transform, FIELD_ENDINGS), (options.rigid, LINEAR_ENDINGS)):
        if path:
            require_ending(path, endings)


def _summary(result: "Registration", labels: list[str]) -> str:
    lines = [f"The sweep's mean shift is {result.sweep_shift_mm:.1f} mm (confidence {result.confidence:.1f})."]
    if labels:
        lines.append(f"{'landmark':<20}{'shift mm':>10}{'expected error mm':>20}")
    rows = zip(labels, result.shift_mm, result.expected_error_mm, result.extrapolated, strict=True)
    for number, (label, shift, error, outside) in enumerate(rows, 1):
        lines.append(
            f"{label or number:<20}{shift:10.1f}{error:20.1f}"
            + "  extrapolated: outside the sweep or the MRI" * int(outside)
        )
    if labels:
        lines.append("Expected errors are calibrated on simulated pairs; on real ones the error has been larger.")
    return "\n".join(lines)
