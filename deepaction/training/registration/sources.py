"""What training reads from a data folder: label maps, real sweeps' texture, shift patterns and real pairs."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

from deepaction.files.images import image_stem, read_volume
from deepaction.files.resect import PairFiles, find_landmark_pairs, patient_of, read_landmark_pairs
from deepaction.geometry.volume import Volume
from deepaction.registration.evidence import RATER_MM
from deepaction.registration.grids import blur
from deepaction.registration.resampling import ResampledImage
from deepaction.registration.shift_field import ShiftField
from deepaction.registration.simulation.anatomy import Anatomy, anatomy_of
from deepaction.registration.simulation.pair import SEQUENCE_MIX, Pair, generated_pattern, simulate_pair
from deepaction.registration.simulation.rng import Rng

MAX_SHIFT_MM = 20


class Simulator:
    """Simulates from a folder's `label_maps/`, `us_only/` and `landmarks/`, leaving out the patients `without`."""

    def __init__(self, folder: Path, without: Collection[str] = ()) -> None:
        self.maps = {image_stem(path) or "": path for path in _images(folder / "label_maps")}
        self.sweeps = [path for path in _images(folder / "us_only") if patient_of(path) not in without]
        self.tags = [path for path in find_landmark_pairs(folder / "landmarks") if patient_of(path) not in without]
        self._anatomies: dict[str, Anatomy] = {}

    @cached_property
    def textures(self) -> list[np.ndarray]:
        return [texture_of(read_volume(path)) for path in self.sweeps]

    def anatomy(self, names: Sequence[str], rng: Rng) -> Anatomy:
        name = names[rng.index(len(names))]
        if name not in self._anatomies:
            self._anatomies[name] = anatomy_of(read_volume(self.maps[name]))
        return self._anatomies[name]

    def pair(self, names: Sequence[str], number: int, rng: Rng, *, cavity: bool, mri_mm: int | None = None) -> Pair:
        """From one of the named label maps: a whole head, or a cube of `mri_mm`. `number` picks the sequence."""
        pattern = read_landmark_pairs(self.tags[rng.index(len(self.tags))]) if self.tags else generated_pattern(rng)
        return simulate_pair(
            self.anatomy(names, rng),
            pattern,
            rng.between(0, MAX_SHIFT_MM),
            SEQUENCE_MIX[number % len(SEQUENCE_MIX)],
            rng,
            mri_mm=mri_mm or 208,
            whole_head=mri_mm is None,
            cavity=cavity,
            textures=self.textures,
        )


def read_pair(files: PairFiles) -> Pair:
    """A real pair. Its true shift field is interpolated from its landmarks."""
    points = read_landmark_pairs(files.landmarks)
    shift = ShiftField.through(*points, tolerance_mm=RATER_MM)
    return Pair(read_volume(files.mri), read_volume(files.ultrasound), *points, shift, files.name)


def texture_of(sweep: Volume) -> np.ndarray:
    """The fine detail, as log brightness at 1 mm, of the largest cube that fits into a real sweep."""
    resampled = ResampledImage.of(sweep)
    points = resampled.data_points()
    image = resampled.cube(points.min(0), np.ptp(points, axis=0).astype(int))
    room = ndimage.distance_transform_cdt(np.pad(image > 0, 1))[1:-1, 1:-1, 1:-1]
    radius, centre = room.max() - 2, np.unravel_index(room.argmax(), room.shape)
    cube = np.log(image[tuple(slice(n - radius, n + radius + 1) for n in centre)])
    return cube - blur(cube, 3)


def _images(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("*")) if image_stem(path)]
