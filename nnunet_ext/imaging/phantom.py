"""Generated CT-like abdomens with exact labels, for the demo and the tests."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter

from nnunet_ext.imaging.volume import Volume

FIELD_OF_VIEW_MM = (320, 256, 192)
AIR, FAT, MUSCLE, BONE = -1000, -90, 45, 500
TUMOUR_RADII_MM = ((22, 30), (15, 21), (9, 14))


def make_phantom(seed: int, spacing: float = 4.0) -> tuple[Volume, Volume]:
    """An image in Hounsfield units and its labels (1 liver, 2 tumour), in RAS. The same seed gives the same pair.

    The spleen and the kidneys are as bright as the liver, and the stomach's contents as dark as a tumour, so
    brightness alone does not give the labels.
    """
    rng = np.random.default_rng(seed)
    shape = tuple(round(extent / spacing) for extent in FIELD_OF_VIEW_MM)
    points = (np.indices(shape).T - (np.array(shape) - 1) / 2).T * spacing
    warp = gaussian_filter(rng.normal(size=points.shape), (0, *[30 / spacing] * 3))
    points = points * rng.uniform(0.96, 1.08) + 4 * warp / warp.std()

    def ellipsoid(centre: Sequence[float], radii: Sequence[float], variation: float = 1.0) -> np.ndarray:
        place = np.add(centre, variation * rng.uniform(-7, 7, 3))
        size = np.multiply(radii, 1 + variation * rng.uniform(-0.1, 0.1, 3))
        return (((points.T - place) / size) ** 2).sum(-1).T <= 1

    image = np.full(shape, AIR, np.float32)
    image[ellipsoid((0, 0, 0), (152, 118, 2000), 0)] = FAT
    inside = ellipsoid((0, 0, 0), (138, 104, 2000), 0)
    image[inside] = MUSCLE
    enhancement = rng.uniform(100, 125)
    for centre, radii, value in (
        ((-92, -25, 25), (28, 40, 42), enhancement + rng.uniform(-5, 5)),  # spleen
        ((-55, -62, -55), (22, 20, 40), enhancement + 15),  # kidneys
        ((55, -66, -66), (22, 20, 36), enhancement + 15),
        ((-62, 48, 5), (30, 26, 36), 15),  # stomach
        ((-14, -42, 0), (10, 10, 2000), 190),  # aorta
    ):
        image[ellipsoid(centre, radii) & inside] = value
    liver = (ellipsoid((68, 8, 15), (62, 68, 66)) | ellipsoid((12, 45, 35), (50, 32, 32))) & inside
    image[liver] = enhancement
    labels = liver.astype(np.uint8)
    for low, high in TUMOUR_RADII_MM:
        centre = np.array((68, 8, 15)) + rng.uniform(-32, 32, 3)
        tumour = ellipsoid(centre.tolist(), [rng.uniform(low, high)] * 3) & liver
        image[tumour], labels[tumour] = rng.uniform(5, 30), 2
    spine = ellipsoid((0, -75, 0), (20, 20, 2000), 0)
    image[spine], labels[spine] = BONE, 0
    image = gaussian_filter(image, 1.5 / spacing) + rng.normal(0, 9, shape)
    affine = np.diag([spacing] * 3 + [1])
    return Volume(image.round().astype(np.int16), affine), Volume(labels, affine)
