"""Chooses the patches of a camera's next picture that are worth encoding again."""

from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from prodisc.encoder.backbone import GRID, PATCHES, SUMMARIES, TOKEN_STEP
from prodisc.features import EncoderParams

Cells = NDArray[np.float32]
Value = TypeVar("Value", np.uint8, np.float32)


def cut(picture: NDArray[Value], grid: int = GRID) -> NDArray[Value]:
    """View a square picture as (row, column, y, x, colour)."""
    side = len(picture) // grid
    return picture.reshape(grid, side, grid, side, 3).swapaxes(1, 2)


class PatchSelector:
    """One camera's patches as they were last encoded, so that slow drift adds up and is seen."""

    def __init__(self, params: EncoderParams) -> None:
        self._params = params
        self._encoded: Cells | None = None
        self._age = np.zeros(PATCHES)
        self._changes = self._resting = 0

    def select(self, picture: NDArray[np.uint8]) -> NDArray[np.intp]:
        """Return the patches to encode now, if any, and count them as encoded."""
        params = self._params
        size = (GRID * params.cells_per_patch,) * 2
        cells = cv2.resize(picture, size, interpolation=cv2.INTER_AREA).astype(np.float32)
        if self._encoded is None:
            self._encoded = cells
            return np.arange(PATCHES)
        change = _change(self._encoded, cells, params)
        changed = change > params.change_threshold
        count = self._how_many(int(changed.sum()), params)
        if not count:
            return np.arange(0)
        self._age += 1
        staleness = np.where(changed, np.inf, self._age * (change + params.context_drift))
        patches = np.sort(np.argsort(-staleness, kind="stable")[:count])
        self._age[patches] = 0
        places = np.divmod(patches, GRID)
        cut(self._encoded)[places] = cut(cells)[places]
        return patches

    def _how_many(self, changed: int, params: EncoderParams) -> int:
        self._changes += changed
        self._resting = self._resting + 1 if changed <= params.resting_patches else 0
        count = changed + min(changed, params.refresh)
        count += -(count + SUMMARIES) % TOKEN_STEP
        rested = self._resting >= params.settle_segments
        settles = rested and self._changes >= params.settle_changes
        if settles or count >= PATCHES:
            self._changes = 0
            return PATCHES
        return count if changed else 0


def _change(before: Cells, after: Cells, params: EncoderParams) -> Cells:
    """Each patch's root mean square difference, as a share of its contrast."""
    contrast = np.minimum(_energy(before, 1), _energy(after, 1)) + params.least_contrast**2
    change: Cells = np.sqrt(_energy(after - before, params.light_share) / contrast)
    return change


def _energy(cells: Cells, mean_share: float) -> Cells:
    """Each patch's mean square, less a share of its squared mean."""
    means, squares = (
        cv2.resize(each, (GRID, GRID), interpolation=cv2.INTER_AREA) for each in (cells, cells**2)
    )
    energy: Cells = (squares - mean_share * means**2).mean(axis=2).clip(min=0).ravel()
    return energy
