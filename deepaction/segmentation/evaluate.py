"""Scoring segmentations against a folder of labelled scans."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepaction.errors import InputError, OrganNotFound
from deepaction.files.dataset import (
    LabelledScan,
    Labels,
    describe_labels,
    find_cases,
    images_in,
    label_names_file,
    label_values,
    organ_mask,
)
from deepaction.files.output import PathLike
from deepaction.geometry.metrics import Scores, score
from deepaction.geometry.volume import Volume
from deepaction.organs import ORGANS, require_known
from deepaction.segmentation.model import load_model
from deepaction.segmentation.segment import segment


class ScoreRow(NamedTuple):
    case: str
    organ: str
    scores: Scores | None  # None for a case without a scan or a result
    note: str


def evaluate(
    folder: PathLike,
    organs: Sequence[str] | None = None,
    *,
    results: PathLike | None = None,
    model: PathLike | None = None,
    device: str | None = None,
) -> Iterator[ScoreRow]:
    """A row of scores for each labelled organ of each case. A refused scan scores Dice 0.

    Args:
        folder: Scans and their labels, in a layout that `find_cases` knows.
        organs: By default the liver or, given a `model`, all that it knows.
        results: A folder of labelmaps, named like the cases, to score instead of segmenting.
        model: As for `segment`. With `results`, it only says which label values they have.
        device: As for `segment`.

    Raises:
        InputError: The folder, its label names or the model cannot be used.
    """
    spec = load_model(model, device).spec if model else None
    known = spec.organs if spec else (*ORGANS,)
    organs = organs or (known if model else ["liver"])
    for organ in organs:
        require_known(organ, [*known, *ORGANS] if results else known)
    ours: Labels = {organ: (spec.label_of(organ) if spec else ORGANS[organ].label,) for organ in organs}
    theirs, ready = label_values(folder, ours), images_in(Path(results)) if results else {}
    if results:
        if theirs != ours and not label_names_file(results):
            raise InputError(
                f"The labels in {folder} are {describe_labels(theirs)}, and ours are {describe_labels(ours)}. "
                f"Put a dataset.json that names the results' values into {results}."
            )
        ours = label_values(results, ours)
    for case in find_cases(folder):
        if (case.name not in ready) if results else (case.image is None):
            yield ScoreRow(case.name, "", None, f"skipped: no {'result' if results else 'scan'} of this name")
            continue
        image, labels = (LabelledScan(case.name, ready[case.name], case.label) if results else case).read()
        masks, notes = {}, dict.fromkeys(organs, "" if results else "not found")
        if results:
            masks = {organ: organ_mask(image, ours[organ]) for organ in organs}
        else:
            try:
                for organ, result in segment(image, organs, model=model, device=device).organs.items():
                    masks[organ], notes[organ] = result.mask, ", ".join(result.flags)
            except (InputError, OrganNotFound) as error:
                notes = dict.fromkeys(organs, str(error))
        nothing = Volume(np.zeros((2, 2, 2), np.uint8), labels.ijk_to_ras)
        for organ in organs:
            truth = organ_mask(labels, theirs[organ])
            if truth.array.any():  # otherwise it is unlabelled here
                yield ScoreRow(case.name, organ, score(masks.get(organ, nothing), truth), notes[organ])
