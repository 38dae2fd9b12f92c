"""`deepaction warp`."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from deepaction.cli.options import (
    Subparsers,
    add_model_and_device,
    add_series_and_modality,
    native_output_hidden,
    say,
)
from deepaction.errors import InputError
from deepaction.files.output import all_or_nothing, check_outputs


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("warp", help="warp a labelled phantom or atlas onto a CT or MRI")
    parser.add_argument("phantom", type=Path, help="a labelmap: NIfTI, NRRD or MetaImage")
    parser.add_argument("scan", type=Path, help="a NIfTI, NRRD or MetaImage file, or a DICOM folder, file or .zip")
    parser.add_argument(
        "--label",
        action="extend",
        nargs="+",
        required=True,
        metavar="ORGAN=VALUE",
        help="the phantom's value for an organ that segment knows, as liver=6; several for one organ as 4,5,6",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, help="the labelmap: .nii.gz, .nii, .nrrd or .mha")
    parser.add_argument(
        "--transform", type=Path, metavar="FILE", help="from the scan to the phantom: .h5, .tfm or .txt"
    )
    add_series_and_modality(parser)
    add_model_and_device(parser, "numpy")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from deepaction.files.images import (
        data_files,
        read_phantom_file,
        read_volume,
        writable_ending,
        write_image,
        writing_notices,
    )
    from deepaction.files.transforms import SPLINE_ENDINGS, require_ending, write_spline

    labels = _labels(options.label)
    writable_ending(options.output)
    if options.output.name.lower().endswith(".seg.nrrd"):
        raise InputError(f"Cannot write {options.output}: a warped phantom has values and no names. Use .nrrd.")
    if options.transform:
        require_ending(options.transform, SPLINE_ENDINGS)
    inputs = [*data_files(options.phantom), *data_files(options.scan), options.model]
    check_outputs([options.output, options.transform], inputs)
    with native_output_hidden():
        phantom, scan = read_phantom_file(options.phantom), read_volume(options.scan, options.series)

    from deepaction.phantom.warp import warp

    result = warp(phantom, scan, labels, model=options.model, device=options.device, modality=options.modality)
    with native_output_hidden(), all_or_nothing():
        write_image(result.labelmap, options.output)
        if options.transform:
            write_spline(result.transform, options.transform)
    say(*result.summary(), *writing_notices(result.labelmap, options.output), f"model: {result.model_name}")


def _labels(entries: Sequence[str]) -> dict[str, list[int]]:
    labels: dict[str, list[int]] = {}
    for entry in entries:
        if not (parts := re.fullmatch(r"([^=]+)=([0-9]+(?:,[0-9]+)*)", entry)):
            raise InputError(
                f"Cannot read --label {entry}: write it as liver=6, or left_kidney=4,5 for several values."
            )
        if parts[1] in labels:
            raise InputError(f"--label names {parts[1]} twice. Give all its values at once, such as {parts[1]}=4,5.")
        labels[parts[1]] = [int(value) for value in parts[2].split(",")]
    return labels
