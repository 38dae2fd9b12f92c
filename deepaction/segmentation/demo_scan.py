"""A generated contrast CT or T1 MRI of the abdomen, for the demo, the tests and pictures. It shows no patient."""

import numpy as np
from scipy import ndimage

from deepaction.files.model_file import DEFAULT_SEGMENTATION_MODEL, read_model
from deepaction.geometry.icosphere import icosphere
from deepaction.geometry.masks import overlap
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume

_SIZE, _SPACING = np.array([256, 216, 132]), np.array([1.5, 1.5, 2.5])
_AIR, _LUNG, _FAT, _FLUID, _MUSCLE, _LIVER, _BLOOD, _BONE = -1000, -820, -100, 12, 52, 112, 185, 620
_SPLEEN, _MEDULLA, _CORTEX = 125, 150, 195
# Each tissue's brightness in the MRI, by its value in the CT.
_T1 = {_AIR: 0, _LUNG: 15, _FAT: 800, _FLUID: 160, _MUSCLE: 320, 85: 350, _LIVER: 480, _SPLEEN: 360, 140: 200}
_T1 |= {_MEDULLA: 290, _BLOOD - 20: 200, _BLOOD: 180, _CORTEX: 370, 210: 430, _BONE: 120}
_LIVER_CENTRE = (49, 19, 44)


def demo_scan(seed: int = 0, modality: str = "CT") -> tuple[Volume, Volume]:
    """The scan, a CT in Hounsfield units or an MRI, and its liver as a 0/1 label on the same grid."""
    rng = np.random.default_rng(seed)
    tissues, liver = _tissues(rng)
    values = tissues.array if modality == "CT" else np.interp(tissues.array, *np.transpose(sorted(_T1.items())))
    values = ndimage.gaussian_filter(values + 30 * rng.standard_normal(_SIZE[::-1], np.float32), (0.4, 0.7, 0.7))
    return Volume((values if modality == "CT" else np.abs(values)).round().astype(np.int16), liver.ijk_to_ras), liver


def demo_labels(seed: int = 0) -> Volume:
    """The four organs of `demo_scan`, with the values that a segmentation gives them."""
    tissues, liver = _tissues(np.random.default_rng(seed))
    kidneys, on_left = np.isin(tissues.array, (_CORTEX, _MEDULLA)), _Canvas(tissues).x < 0
    labels = np.select([liver.array > 0, tissues.array == _SPLEEN, kidneys & ~on_left, kidneys], [1, 2, 3, 4])
    return Volume(labels.astype(np.uint8), liver.ijk_to_ras)


def _tissues(rng: np.random.Generator) -> tuple[Volume, Volume]:
    """A CT without noise, and its liver."""
    ijk_to_ras = affine(np.diag(_SPACING * (-1, -1, 1)), (_SIZE - 1) / 2 * _SPACING * (1, 1, -1))
    body = _Canvas(Volume(np.full(_SIZE[::-1], _AIR, np.float32), ijk_to_ras))
    liver = Volume(np.zeros(_SIZE[::-1], np.uint8), ijk_to_ras)
    mesh = _liver_mesh(rng)
    inside, target = overlap(rasterise(mesh, liver), liver)
    target[:] = inside
    is_liver = liver.array > 0

    # 1 on the inner face of the body wall.
    wall = ((np.abs(body.x) / 142) ** 2.5 + (np.abs(body.y + 4) / 102) ** 2.5) ** 0.4
    body.fill(wall < 1.24, _FAT)
    body.fill(wall < 1.11, _MUSCLE)
    body.fill(wall < 1, _FAT)
    _chest(body, wall, is_liver)
    _abdomen(body, rng)
    body.fill((wall >= 1) & (wall < 1.11), _MUSCLE)
    _skeleton(body, wall)
    body.fill(is_liver, _LIVER)
    for tip in mesh.vertices[rng.choice(len(mesh.vertices), 22)]:
        for along in np.linspace(0.1, 0.8, 40):
            centre = (1 - along) * np.array(_LIVER_CENTRE) + along * tip + 5 * np.sin(along * 6 + tip)
            body.ellipsoid(centre, [5 - 4.4 * along] * 3, _BLOOD - 15, within=is_liver)
    return body.volume, liver


class _Canvas:
    def __init__(self, volume: Volume) -> None:
        self.volume = volume
        k, j, i = np.ogrid[: _SIZE[2], : _SIZE[1], : _SIZE[0]]
        self.x, self.y, self.z = (
            (index * volume.ijk_to_ras[n, n] + volume.ijk_to_ras[n, 3]).astype(np.float32)
            for n, index in enumerate((i, j, k))
        )

    def fill(self, where: np.ndarray, value: float) -> None:
        np.copyto(self.volume.array, value, where=where)

    def ellipsoid(self, centre: object, radii: object, value: float, within: np.ndarray | None = None) -> None:
        x, y, z = (
            ((axis.ravel() - middle) / radius) ** 2
            for axis, middle, radius in zip((self.x, self.y, self.z), np.array(centre), np.array(radii), strict=True)
        )
        box = np.ix_(z < 1, y < 1, x < 1)
        inside = z[box[0]] + y[box[1]] + x[box[2]] < 1
        self.volume.array[box] = np.where(
            inside if within is None else inside & within[box], value, self.volume.array[box]
        )


def _liver_mesh(rng: np.random.Generator) -> Mesh:
    """The shipped model's mean shape, bent so that the agent has something to do."""
    header, arrays = read_model(DEFAULT_SEGMENTATION_MODEL, "segment")
    vertices, coarse = arrays["templates"][0].astype(float), header["levels"][0]["subdivisions"]
    for _ in range(4):
        vertices += rng.normal(0, 2.5, 3) * np.sin(vertices @ rng.normal(0, 0.02, 3) + rng.uniform(0, 6))[:, None]
    vertices, fine = icosphere(coarse).subdivide(vertices * (1.0, 0.97, 1.08)), icosphere(coarse + 1)
    return Mesh(vertices[fine.neighbours].mean(axis=1) + _LIVER_CENTRE, fine.faces)


def _chest(body: _Canvas, wall: np.ndarray, is_liver: np.ndarray) -> None:
    diaphragm = 108 - ((np.abs(body.x) - 55) / 13) ** 2 - ((body.y - 12) / 13) ** 2
    clear_of_liver = ~ndimage.maximum_filter(is_liver, (3, 5, 5))
    body.fill((body.z > diaphragm) & (wall < 1) & (np.abs(body.x) > 22) & clear_of_liver, _LUNG)
    body.ellipsoid((-22, 38, 140), (64, 52, 48), _FAT)
    body.ellipsoid((-22, 38, 140), (58, 46, 42), 105)
    body.ellipsoid((-42, 34, 142), (27, 27, 27), _BLOOD)
    body.ellipsoid((10, 46, 145), (22, 26, 28), _BLOOD - 20)


def _abdomen(body: _Canvas, rng: np.random.Generator) -> None:
    for _ in range(70):  # loops of bowel
        centre, radii = rng.uniform((-105, 5, -165), (70, 68, -45)), rng.uniform(9, 22, 3)
        body.ellipsoid(centre, radii, 85)
        body.ellipsoid(centre, radii - 4, rng.choice((_FLUID, 40, 70, _AIR), p=(0.3, 0.3, 0.3, 0.1)))
    body.ellipsoid((-98, -48, 42), (34, 42, 52), _SPLEEN)
    body.ellipsoid((-70, -28, 34), (26, 30, 40), _FAT)
    body.ellipsoid((-62, 18, 36), (40, 38, 52), 80)  # stomach
    body.ellipsoid((-62, 18, 36), (35, 33, 47), _FLUID)
    body.ellipsoid((-62, 40, 36), (22, 10, 28), _AIR)
    body.ellipsoid((-20, 6, -18), (58, 12, 14), 98)  # pancreas
    for side, height in ((1, -62), (-1, -44)):
        body.ellipsoid((side * 68, -46, height), (27, 28, 54), _CORTEX)
        body.ellipsoid((side * 68, -46, height), (20, 21, 45), _MEDULLA)
        body.ellipsoid((side * 55, -38, height), (17, 11, 24), _FAT)
        body.ellipsoid((side * 36, -40, -150), (17, 19, 130), _MUSCLE)  # psoas
        body.ellipsoid((side * 32, -92, 0), (32, 25, 900), _MUSCLE)  # the back's muscles
    body.ellipsoid((-12, -16, 0), (11, 11, 900), _BLOOD)  # aorta
    body.ellipsoid((24, -12, 0), (13, 10, 900), 140)  # vena cava


def _skeleton(body: _Canvas, wall: np.ndarray) -> None:
    slope = body.z + 0.45 * body.y
    ribs = (slope > -75) & (body.z > -55 + 0.9 * np.maximum(body.y, 0)) & (body.y < 78)
    body.fill((((wall - 1.05) / 0.04) ** 2 + ((slope % 30 - 15) / 7) ** 2 < 1) & ribs, _BONE)
    vertebra, from_axis = body.z % 31 < 24, np.hypot(body.x / 21, (body.y + 48) / 17)
    body.fill(from_axis < 1, 85)
    body.fill((from_axis < 1) & vertebra, _BONE)
    body.fill((from_axis < 0.86) & vertebra, 210)
    from_canal = np.hypot(body.x, body.y + 74)
    body.fill(((from_canal < 15) | ((np.abs(body.x) < 4) & (np.abs(body.y + 95) < 16))) & vertebra, _BONE)
    body.fill(from_canal < 9, 25)
