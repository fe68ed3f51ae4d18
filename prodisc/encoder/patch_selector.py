"""Chooses the patches of a camera's next picture that are worth encoding again."""

from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from prodisc.encoder.shape import GRID, PATCHES, SUMMARIES, TOKEN_STEP

Cells = NDArray[np.float32]
Value = TypeVar("Value", np.uint8, np.float32)

# Pictures are compared as means of 4 x 4 pixels, in which sensor noise and codec grain cancel.
_CELLS = (GRID * 4, GRID * 4)
# A patch has changed when its difference is this share of its own contrast. A faint figure on a
# plain floor counts, and the shimmer of an edge does not.
CHANGE_LEVEL = 0.27
_LEAST_CONTRAST = 10.0
# This share of the energy of an even change over a whole patch is put down to the light.
_LIGHT_SHARE = 0.5
# Each changed patch brings one of the stalest along with it, up to this many in a picture.
REFRESH = 12
_CONTEXT_DRIFT = 0.045  # Even a patch that looks the same goes stale as its surroundings change.
# Once a scene has come to rest after this many changes, the whole picture is encoded again.
SETTLE_CHANGES = PATCHES // 2
SETTLE_SEGMENTS = 3
_RESTING_PATCHES = 3  # A burnt-in clock does not keep a scene from resting.


def cut(picture: NDArray[Value]) -> NDArray[Value]:
    """View a square picture as (row, column, y, x, colour)."""
    side = len(picture) // GRID
    return picture.reshape(GRID, side, GRID, side, 3).swapaxes(1, 2)


class PatchSelector:
    """One camera's patches as they were last encoded, so that slow drift adds up and is seen."""

    def __init__(self) -> None:
        self._encoded: Cells | None = None
        self._age = np.zeros(PATCHES)
        self._changes = self._resting = 0

    def select(self, picture: NDArray[np.uint8]) -> NDArray[np.intp]:
        """Return the patches to encode now, if any, and count them as encoded."""
        cells = cv2.resize(picture, _CELLS, interpolation=cv2.INTER_AREA).astype(np.float32)
        if self._encoded is None:
            self._encoded = cells
            return np.arange(PATCHES)
        change = _change(self._encoded, cells)
        changed = change > CHANGE_LEVEL
        count = self._how_many(int(changed.sum()))
        if not count:
            return np.arange(0)
        self._age += 1
        staleness = np.where(changed, np.inf, self._age * (change + _CONTEXT_DRIFT))
        patches = np.sort(np.argsort(-staleness, kind="stable")[:count])
        self._age[patches] = 0
        places = np.divmod(patches, GRID)
        cut(self._encoded)[places] = cut(cells)[places]
        return patches

    def _how_many(self, changed: int) -> int:
        self._changes += changed
        self._resting = self._resting + 1 if changed <= _RESTING_PATCHES else 0
        count = changed + min(changed, REFRESH)
        count += -(count + SUMMARIES) % TOKEN_STEP
        settles = self._resting >= SETTLE_SEGMENTS and self._changes >= SETTLE_CHANGES
        if settles or count >= PATCHES:
            self._changes = 0
            return PATCHES
        return count if changed else 0


def _change(before: Cells, after: Cells) -> Cells:
    """Each patch's root mean square difference, as a share of its contrast."""
    contrast = np.minimum(_energy(before, 1), _energy(after, 1)) + _LEAST_CONTRAST**2
    change: Cells = np.sqrt(_energy(after - before, _LIGHT_SHARE) / contrast)
    return change


def _energy(cells: Cells, mean_share: float) -> Cells:
    """Each patch's mean square, less a share of its squared mean."""
    means, squares = (
        cv2.resize(each, (GRID, GRID), interpolation=cv2.INTER_AREA) for each in (cells, cells**2)
    )
    energy: Cells = (squares - mean_share * means**2).mean(axis=2).clip(min=0).ravel()
    return energy
