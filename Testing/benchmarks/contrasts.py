"""Short trainings that compare the pre-processings, and leave a sequence out. About four minutes each on one core.

usage, in Testing/: python -m benchmarks.contrasts FOLDER_FOR_CHECKPOINTS
"""

import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.reference_scan import DATA
from deepaction.schema import build
from deepaction.training.recipe import load_recipe
from deepaction.training.run import Run
from deepaction.training.segment_recipe import SegmentRecipe
from deepaction.training.segment_training import SegmentTraining
from deepaction.training.validation import agent_scores

STEPS = 1400
KINDS = {"CT": "[bl]*", "T1 in": "*_t1in", "T1 out": "*_t1out", "T2-SPIR": "*_t2spir"}


def variants():
    """The multi-modal recipe's coarse level, for the liver alone, from random weights."""
    full = build(SegmentRecipe, load_recipe("multimodal"))
    coarse = full.levels[0]
    actor = replace(coarse.actor, steps=STEPS, learning_rate=0.002, weight_decay=0.1, demonstrated=0.03)
    level = replace(coarse, actor=actor, value=replace(coarse.value, steps=1))
    short = replace(full, detector=replace(full.detector, steps=1, held_out=()), template_rounds=1, template_cases=8)
    short = replace(short, organs=("liver",), levels=(level,), start_from=None, train_on_validation=False)
    plain = replace(short.augmentation, gamma=0, bias_field=0, inversion=0, shuffled_tissues=0, synthetic_mri=0)
    yield "normalised and augmented", short
    yield "Laplacian of Gaussian", replace(short, preprocessing="laplacian", augmentation=plain)
    for kind in ("T1 out", "T2-SPIR"):
        yield f"normalised, without {kind}", replace(short, validation=(*short.validation, KINDS[kind]))


if __name__ == "__main__":
    held_out = load_recipe("multimodal")["validation"]
    for name, recipe in variants():
        training = SegmentTraining(recipe, [DATA / "ct/train", DATA / "mr/train"], Run(Path(sys.argv[1]), 0), "cpu")
        # Never trained on, in any sequence.
        patients, training.validation = [p for p in training.validation if any(map(p.is_named, held_out))], []
        training.train_agent()
        scores = {
            kind: agent_scores(training.model, [p for p in patients if p.is_named(pattern)], [8])["dice"]
            for kind, pattern in KINDS.items()
        }
        print(name, {kind: round(score, 1) for kind, score in scores.items()}, flush=True)
