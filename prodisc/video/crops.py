"""The two pictures of a second look: the scene, and a full-resolution crop of its activity."""

import cv2
import numpy as np
from numpy.typing import NDArray

from prodisc.features import PATCH_GRID, PICTURE_SIZE, Floats, Patches, Pixels

# A model records this version, so any change to these pictures must raise it.
CROP_VERSION = 1
_MARGIN = 1.2
_SMALLEST_SHARE = 0.4  # of the shorter side; a smaller crop loses the setting
_WIDEST_SCENE, _WIDE_SCENE_CUT_TO = 2.0, 16 / 9
_SHARE_TO_STAY = 0.6  # of the most motion that a panorama's window could hold

Point = NDArray[np.float64]


def second_look_pictures(picture: Pixels, heat: Floats | None) -> Pixels:
    """(2, 224, 224, 3). A panorama's scene is the part of it around the activity."""
    height, width = picture.shape[:2]
    centre, extent = _busiest_region(heat, width, height)
    short = min(width, height)
    side = int(np.clip(_MARGIN * extent, _SMALLEST_SHARE * short, short))
    scene = int(_WIDE_SCENE_CUT_TO * height) if PanoramaWindow.is_needed(width, height) else width
    sizes = ((scene, height), (side, side))
    return np.stack([_scaled(_window(picture, centre, size)) for size in sizes])


def crop_around(
    picture: Pixels, box: Point, size: int, margin: float, smallest: float, blur: float
) -> Pixels:
    """A square around a box, which is in fractions of the picture. A long one is squashed.

    What lies beyond the box's margin is blurred, or a passer-by would be scored as the parked car
    behind them.
    """
    shape = np.array(picture.shape[1::-1])
    low, high = box.reshape(2, 2) * shape
    centre, longest = (low + high) / 2, (high - low).max()
    sides = np.minimum(max(margin * longest, smallest * shape.min(), 1), shape).astype(int)
    crop = _scaled(_window(picture, centre, tuple(sides)), size)
    corner, spare = np.clip(centre - sides / 2, 0, shape - sides), (margin - 1) / 2 * longest
    sharp = (np.array([low - spare, high + spare]) - corner) * size / sides
    (left, top), (right, bottom) = sharp.clip(0).astype(int)
    result = np.asarray(cv2.blur(crop, (1 + int(blur * size),) * 2), np.uint8)
    result[top:bottom, left:right] = crop[top:bottom, left:right]
    return result


class PanoramaWindow:
    """The part of a panorama that the first stage sees. Squashed whole, people would be threads.

    It moves only when the activity has left it, since each move encodes every patch again.
    """

    def __init__(self) -> None:
        self._left = 0  # in patches

    @staticmethod
    def is_needed(width: int, height: int) -> bool:
        return width > _WIDEST_SCENE * height

    def cut(self, picture: Pixels, heat: Floats | None) -> tuple[Pixels, Patches | None]:
        """The window's picture and its region of interest."""
        height, width = picture.shape[:2]
        columns = max(1, round(PATCH_GRID * _WIDE_SCENE_CUT_TO * height / width))
        self._left, roi = min(self._left, PATCH_GRID - columns), None
        if heat is not None:
            held = np.convolve(heat.sum(axis=0), np.ones(columns), "valid")
            if held[self._left] < _SHARE_TO_STAY * held.max():
                best = np.flatnonzero(np.isclose(held, held.max()))
                self._left = int(best[len(best) // 2])
            roi = heat[:, self._left + np.arange(PATCH_GRID) * columns // PATCH_GRID] > 0
        left, right = (width * edge // PATCH_GRID for edge in (self._left, self._left + columns))
        return _scaled(picture[:, left:right]), roi


def _busiest_region(heat: Floats | None, width: int, height: int) -> tuple[Point, float]:
    """The centre and longer side, in pixels, of the connected patches that moved the most."""
    size = np.array([width, height], float)
    if heat is None:
        return size / 2, height
    _, labels, stats, _ = cv2.connectedComponentsWithStats((heat > 0).astype(np.uint8))
    busiest = np.bincount(labels.ravel(), heat.ravel()).argmax()
    rows, columns = np.nonzero(labels == busiest)
    centre = np.average(np.column_stack([columns, rows]), 0, heat[rows, columns]) + 0.5
    patch = size / len(heat)
    return centre * patch, float((stats[busiest, 2:4] * patch).max())


def _window(picture: Pixels, centre: Point, size: tuple[int, int]) -> Pixels:
    room = np.subtract(picture.shape[1::-1], size)
    left, top = np.clip(centre - np.divide(size, 2), 0, room).astype(int)
    return picture[top : top + max(size[1], 1), left : left + max(size[0], 1)]


def _scaled(picture: Pixels, size: int = PICTURE_SIZE) -> Pixels:
    method = cv2.INTER_AREA if min(picture.shape[:2]) > size else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(picture, (size, size), interpolation=method), np.uint8)
