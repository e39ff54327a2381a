"""A mask's outlines on its scan, in an axial and a coronal slice."""

import numpy as np
from PIL import Image, ImageDraw

from nnunet_ext.evaluation.labels import is_one_of
from nnunet_ext.imaging.geometry import bounding_box, reoriented
from nnunet_ext.imaging.volume import Volume

LIVER_COLOR, TUMOR_COLOR = (0, 190, 140), (255, 190, 0)
WINDOW_HU = (-100, 250)
# A radiologist's view: rightwards is to the patient's left, and downwards to the back.
RADIOLOGICAL = np.diag([-1.0, -1.0, 1.0, 1.0])
_PIXELS = 448


def _panel(plane: np.ndarray, regions: dict[tuple, np.ndarray], spacing: np.ndarray) -> Image.Image:
    extent = spacing * plane.shape
    width, height = np.maximum(extent / extent.max() * _PIXELS, 1).astype(int).tolist()

    def resized(values: np.ndarray) -> np.ndarray:
        picture = Image.fromarray(np.ascontiguousarray(values.T, np.uint8))
        return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))

    picture = np.dstack([resized(plane)] * 3)
    for color, region in regions.items():
        inside = np.pad(resized(region * 255) > 100, 1)
        core = inside[2:, 1:-1] & inside[:-2, 1:-1] & inside[1:-1, 2:] & inside[1:-1, :-2]
        picture[inside[1:-1, 1:-1] & ~core] = color
    panel = Image.new("RGB", (_PIXELS, _PIXELS))
    panel.paste(Image.fromarray(picture), ((_PIXELS - width) // 2, (_PIXELS - height) // 2))
    ImageDraw.Draw(panel).text((6, _PIXELS // 2), "R", "white")
    return panel


def draw_outlines(scan: Volume, mask: Volume, tumor: frozenset[int], *, is_ct: bool) -> Image.Image:
    """The slices with most tumour, or else with most of any label. The two volumes share a grid."""
    seen, labels = reoriented(scan, RADIOLOGICAL), reoriented(mask, RADIOLOGICAL).array
    box = bounding_box(labels)
    shown = is_one_of(labels[box], tumor)
    shown = shown if shown.any() else labels[box] > 0
    picture = Image.new("RGB", (2 * _PIXELS, _PIXELS))
    for place, (axis, kept) in enumerate([(2, (0, 1)), (1, (0, 2))]):
        index = box[axis].start + int(shown.sum(kept).argmax()) if shown.any() else labels.shape[axis] // 2
        grey, drawn = (
            np.moveaxis(array, axis, 0)[index][:, :: 1 if axis == 2 else -1] for array in (seen.array, labels)
        )
        grey = np.interp(grey, WINDOW_HU if is_ct else np.percentile(grey, (1, 99)), (0, 255))
        regions = {LIVER_COLOR: drawn > 0, TUMOR_COLOR: is_one_of(drawn, tumor)}
        picture.paste(_panel(grey, regions, np.take(seen.spacing, kept)), (place * _PIXELS, 0))
    ImageDraw.Draw(picture).text((6, _PIXELS - 16), "For research use only", "white")
    return picture
