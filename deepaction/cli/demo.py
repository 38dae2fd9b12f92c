"""`deepaction demo`."""

import argparse
from pathlib import Path

from deepaction.cli.options import Subparsers, add_device, say
from deepaction.cli.segment import draw, summary
from deepaction.files.output import all_or_nothing


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("demo", help="segment a generated scan, and write the result and a picture")
    parser.add_argument("-o", "--output", type=Path, default=Path("deepaction-demo"), metavar="FOLDER")
    add_device(parser, "numpy")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from deepaction.files.images import write_image
    from deepaction.geometry.metrics import dice
    from deepaction.segmentation.demo_scan import demo_scan
    from deepaction.segmentation.segment import segment

    scan, truth = demo_scan()
    result = segment(scan, device=options.device)
    liver = result.organs["liver"]
    for number, step in enumerate(liver.steps[1:], 1):
        print(f"{number:2}  {step.action:<12}" + "  ".join(f"Q({name}) {q:5.2f}" for name, q in step.q_values.items()))
    # Named so that they cannot take the place of a user's own scan.nii.gz.
    with all_or_nothing():
        write_image(scan.to_image(), options.output / "demo_scan.nii.gz")
        write_image(result.labelmap, options.output / "demo_liver.nii.gz")
        draw(result, options.output / "demo_liver.png")
    print(f"{summary(result)}, Dice {dice(liver.mask, truth):.1f} against the generated liver")
    say(f"Wrote demo_scan.nii.gz, demo_liver.nii.gz and demo_liver.png to {options.output}")
