"""The simulator's picture in docs/brain-shift.md, from a generated head.

usage, in Testing/: python -m benchmarks.brain_shift_picture
"""

from pathlib import Path

import numpy as np
from PIL import Image

from deepaction.geometry.transform import affine
from deepaction.registration.grids import grid_positions, transformed
from deepaction.registration.simulation.anatomy import anatomy_of, generated_head
from deepaction.registration.simulation.mri import SEQUENCES, simulate_mri
from deepaction.registration.simulation.pair import place_probe
from deepaction.registration.simulation.rng import Rng
from deepaction.registration.simulation.tissue import simulate_tissue
from deepaction.registration.simulation.ultrasound import simulate_ultrasound

SHAPE = (76, 12, 76)

if __name__ == "__main__":
    head, columns = anatomy_of(generated_head(Rng(0))), []
    for number, sequence in enumerate(SEQUENCES):
        rng = Rng([3, number])
        anatomy, probe = place_probe(head, rng)
        ijk_to_ras = probe.to_ras @ affine(offset=(-38, -6, -14))
        tissue = simulate_tissue(anatomy, ijk_to_ras, SHAPE, probe.below(28), rng)
        sweep = simulate_ultrasound(tissue, probe, transformed(ijk_to_ras, grid_positions(SHAPE)), rng, number == 3)
        columns.append(np.concatenate([sweep[:, 6], simulate_mri(tissue, sequence, rng)[:, 6]]))
    picture = Image.fromarray(np.hstack(columns).astype(np.uint8)).resize((912, 456), Image.Resampling.BICUBIC)
    picture.save(Path(__file__).parents[2] / "docs" / "images" / "brain-shift-simulator.png", optimize=True)
