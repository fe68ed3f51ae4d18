"""Flames and smoke, made of rising turbulence and laid over a scene."""

import cv2
import numpy as np
from numpy.typing import NDArray

from demo.scenes import HEIGHT, WIDTH
from prodisc.features import Pixels

Floats = NDArray[np.floating]

BASE = 215  # the row that the flames stand on
# From the coolest flame to the hottest.
FLAME_COLOURS = ((90, 12, 0), (215, 55, 5), (255, 130, 10), (255, 205, 60), (255, 250, 205))


class Fire:
    def __init__(self) -> None:
        random = np.random.default_rng(1)
        self._tongues = _turbulence(random, rows=5, columns=22)
        self._eddies = _turbulence(random, rows=12, columns=30)
        self._billows = _turbulence(random, rows=5, columns=8)
        self._y, self._x = np.indices((HEIGHT, WIDTH), np.float32)

    def over(self, scene: Pixels, time: float, size: float) -> Pixels:
        """The scene at `time` seconds, with a fire whose `size` is from 0 to 1."""
        height, across = BASE - self._y, self._x - WIDTH / 2
        billows = _risen(self._billows, 45 * time)
        plume = np.exp(-(((across - 0.2 * height) / (130 + 0.7 * np.abs(height))) ** 2))
        smoke = (1.7 * plume + 0.3 * billows - 0.3) * np.clip(height / 50, 0, 1) * size
        picture = _blend(scene.astype(np.float32), (48 + 17 * billows)[..., None], smoke)

        glow = size * np.exp(-((across / 190) ** 2) - ((height - 10) / 70) ** 2)
        picture += glow[..., None] * (110, 35, -25)

        flicker = 0.21 * _risen(self._tongues, 150 * time) + 0.1 * _risen(self._eddies, 95 * time)
        heat = size * np.exp(-((across / 160) ** 4)) - np.abs(height) / 170 + flicker - 0.1
        heat *= np.clip(height / 8 + 1 + 2 * flicker, 0, 1) * np.clip(4 * plume - 0.6, 0, 1)
        steps = np.linspace(0, 1, len(FLAME_COLOURS))
        flames = np.dstack([np.interp(heat, steps, part) for part in np.transpose(FLAME_COLOURS)])
        return np.clip(_blend(picture, flames, 5 * size * heat), 0, 255).astype(np.uint8)


def _turbulence(random: np.random.Generator, rows: int, columns: int) -> Floats:
    """Noise at five scales that joins up top to bottom, with unit spread."""
    total = np.zeros((HEIGHT, WIDTH), np.float32)
    for scale in (1, 2, 4, 8, 16):
        coarse = np.tile(random.standard_normal((rows * scale, columns * scale)), (3, 1))
        smooth = cv2.resize(coarse, (WIDTH, 3 * HEIGHT), interpolation=cv2.INTER_CUBIC)
        total += smooth[HEIGHT : 2 * HEIGHT] / scale
    total /= total.std()
    return total


def _risen(noise: Floats, pixels: float) -> Floats:
    return np.roll(noise, -round(pixels), axis=0)


def _blend(below: Floats, above: Floats, opacity: Floats) -> Floats:
    return below + (above - below) * np.clip(opacity, 0, 1)[..., None]
