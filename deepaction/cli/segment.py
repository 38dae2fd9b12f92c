"""`deepaction segment`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from deepaction.cli.options import (
    Subparsers,
    add_model_and_device,
    add_organs,
    add_series_and_modality,
    add_settings,
    given_settings,
    native_output_hidden,
    say,
)
from deepaction.files.output import all_or_nothing, check_outputs
from deepaction.organs import flag_suffix

if TYPE_CHECKING:
    from deepaction.geometry.volume import Volume
    from deepaction.segmentation.segment import Segmentation


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("segment", help="segment organs in a CT or MRI")
    parser.add_argument("scan", type=Path, help="a NIfTI, NRRD or MetaImage file, or a DICOM folder, file or .zip")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help=".nii.gz, .nii, .nrrd, .mha, .seg.nrrd, or .dcm for DICOM SEG"
    )
    add_organs(parser)
    parser.add_argument("--mesh", type=Path, metavar="FILE", help="the surface, in LPS: .stl, .ply or .vtp")
    parser.add_argument("--report", type=Path, metavar="FILE.json", help="volume, flags, and each step's Q-values")
    parser.add_argument("--picture", type=Path, metavar="FILE.png", help="three slices with the outline")
    add_series_and_modality(parser)
    add_model_and_device(parser, "numpy")
    add_settings(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from deepaction.files.export import export_ending, guarded_files, write_mesh, write_report, write_segmentation
    from deepaction.files.images import read_volume, writing_notices

    _check_endings(options)
    inputs = [*guarded_files(options.scan, options.output), options.model]
    outputs = [options.output, options.report, options.picture]
    check_outputs([*outputs, *_mesh_paths(options.mesh, options.organ or ["liver"]).values()], inputs)
    with native_output_hidden():
        scan = read_volume(options.scan, options.series)
    export_ending(options.output, scan)

    result = _segment(scan, options)
    meshes = _mesh_paths(options.mesh, [*result.organs, *result.not_found])
    check_outputs([*outputs, *meshes.values()], inputs)  # a model of the user's own may have brought more organs
    notices = (*result.notices, *writing_notices(result.labelmap, options.output))
    with native_output_hidden(), all_or_nothing():
        write_segmentation(result, options.output)
        if options.mesh:
            for name, organ in result.organs.items():
                write_mesh(organ.mesh, meshes[name])
        if options.report:
            write_report(options.report, result.report() | {"notices": notices})
        if options.picture:
            draw(result, options.picture)
    say(summary(result), f"model: {result.model_name}", *notices)


def _check_endings(options: argparse.Namespace) -> None:
    from deepaction.files.export import export_ending, mesh_ending

    export_ending(options.output)
    if options.mesh:
        mesh_ending(options.mesh)
    if options.picture:
        from deepaction.files.picture import require_png

        require_png(options.picture)


def _mesh_paths(path: Path | None, organs: Sequence[str]) -> dict[str, Path]:
    if path is None:
        return {}
    return {name: path.with_stem(f"{path.stem}_{name}") if len(set(organs)) > 1 else path for name in organs}


def _segment(scan: "Volume", options: argparse.Namespace) -> "Segmentation":
    from deepaction.segmentation.segment import segment

    settings = given_settings(options)
    return segment(
        scan, options.organ, model=options.model, device=options.device, modality=options.modality, settings=settings
    )


def summary(result: "Segmentation") -> str:
    parts = [f"{name}: {organ.volume_ml:.0f} ml" + flag_suffix(organ.flags) for name, organ in result.organs.items()]
    return "; ".join(parts + [f"{name}: not found" for name in result.not_found])


def draw(result: "Segmentation", path: Path) -> None:
    from deepaction.files.picture import write_picture
    from deepaction.files.segments import segments_of

    masks = [(result.organs[one.id].mask, one.organ.colour) for one in segments_of(result)]
    write_picture(path, result.scan, masks, summary(result))
