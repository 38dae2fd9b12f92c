"""`deepaction segment`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from deepaction import __version__
from deepaction.cli.options import (
    Subparsers,
    add_model_and_device,
    add_organs,
    add_settings,
    changed_settings,
    native_output_hidden,
)
from deepaction.files.output import check_outputs, whole_file
from deepaction.organs import ORGANS

if TYPE_CHECKING:
    from deepaction.tasks.segment import Segmentation


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("segment", help="segment the liver, spleen or kidneys in a CT or MRI")
    parser.add_argument("scan", type=Path, help="a NIfTI, NRRD or MetaImage file, or a DICOM folder")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the labelmap: .nii.gz, .nii, .nrrd or .mha")
    add_organs(parser)
    parser.add_argument("--mesh", type=Path, metavar="FILE", help="the surface, in LPS: .stl, .ply or .vtp")
    parser.add_argument("--report", type=Path, metavar="FILE.json", help="volume, flags, and each step's Q-values")
    parser.add_argument("--picture", type=Path, metavar="FILE.png", help="three slices with the outline")
    parser.add_argument("--series", help="which series of a DICOM folder: its number in the list, or its UID")
    parser.add_argument("--modality", help="CT or MR, to skip the check of what the scan is and how it is oriented")
    add_model_and_device(parser)
    add_settings(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from deepaction.files.images import data_files, read_volume, writable_ending, write_image
    from deepaction.files.meshes import mesh_ending, write_mesh
    from deepaction.files.picture import require_png

    for path, check in ((options.output, writable_ending), (options.mesh, mesh_ending), (options.picture, require_png)):
        if path:
            check(path)
    outputs = [options.output, options.mesh, options.report, options.picture]
    check_outputs(outputs, [*data_files(options.scan), options.model])
    with native_output_hidden():
        scan = read_volume(options.scan, options.series)

    from deepaction.agent.device import choose_device
    from deepaction.agent.model import load_model
    from deepaction.tasks.segment import segment

    settings = changed_settings(
        load_model(options.model or "ct_liver", choose_device(options.device)).spec.settings, options
    )
    result = segment(
        scan, options.organ, model=options.model, device=options.device, modality=options.modality, settings=settings
    )
    write_image(result.labelmap, options.output)
    for name, organ in result.organs.items() if options.mesh else ():
        several = len(result.organs) + len(result.not_found) > 1
        write_mesh(organ.mesh, options.mesh.with_stem(f"{options.mesh.stem}_{name}") if several else options.mesh)
    if options.report:
        with whole_file(options.report) as scratch:
            scratch.write_text(json.dumps({"deepaction_version": __version__, **result.report()}, indent=2) + "\n")
    if options.picture:
        draw(result, options.picture)
    print(summary(result), f"model: {result.model_name}", *result.notices, sep="\n")


def summary(result: "Segmentation") -> str:
    parts = [
        f"{name}: {organ.volume_ml:.0f} ml" + (f" ({', '.join(organ.flags)})" if organ.flags else "")
        for name, organ in result.organs.items()
    ]
    return "; ".join(parts + [f"{name}: not found" for name in result.not_found])


def draw(result: "Segmentation", path: Path) -> None:
    from deepaction.files.picture import write_picture

    masks = [
        (organ.mask, ORGANS[name].colour if name in ORGANS else (90, 200, 120)) for name, organ in result.organs.items()
    ]
    write_picture(path, result.scan, masks, summary(result))
