"""Two drawn camera views. Colours are RGB, and positions are pixels from the top left."""

import cv2
import numpy as np

from prodisc.features import Pixels

WIDTH, HEIGHT = 480, 272
HORIZON = 170
Colour = tuple[int, int, int]


def warehouse() -> Pixels:
    """A shed with loading doors, and crates in the yard."""
    picture = _outdoors(ground=(120, 120, 118))
    _box(picture, (50, 85), (430, 185), (176, 180, 184))
    for x in range(50, 430, 8):
        _box(picture, (x, 85), (x, 185), (152, 157, 162))
    roof = np.array([(40, 86), (85, 58), (395, 58), (440, 86)], np.int32)
    cv2.fillPoly(picture, [roof], (78, 84, 94), cv2.LINE_AA)
    for x in (80, 205, 330):
        _box(picture, (x, 120), (x + 70, 185), (58, 88, 128))
        for y in range(126, 185, 7):
            _box(picture, (x, y), (x + 70, y), (42, 66, 100))
        _box(picture, (x + 10, 96), (x + 60, 108), (60, 72, 84))
    for x, y in ((160, 192), (190, 192), (175, 168), (280, 196), (310, 196)):
        _box(picture, (x, y), (x + 27, y + 23), (160, 126, 84))
        cv2.rectangle(picture, (x, y), (x + 27, y + 23), (104, 78, 48), 2)
        cv2.line(picture, (x, y), (x + 27, y + 23), (104, 78, 48), 2, cv2.LINE_AA)
    return _weathered(picture)


def car_park() -> Pixels:
    """Parked cars in front of a row of trees."""
    picture = _outdoors(ground=(92, 94, 98))
    for x in range(20, WIDTH, 62):
        _box(picture, (x - 3, 130), (x + 3, HORIZON), (84, 64, 46))
        for dx, dy, green in ((-12, 4, 92), (12, 2, 102), (0, -14, 114)):
            cv2.circle(picture, (x + dx, 118 + dy), 21, (58, green, 54), -1, cv2.LINE_AA)
    for x in range(10, WIDTH, 115):
        cv2.line(picture, (x + 8, 190), (x - 6, 240), (214, 214, 208), 2, cv2.LINE_AA)
    for x, colour in ((24, (48, 78, 140)), (140, (206, 208, 212)), (368, (50, 96, 84))):
        _car(picture, x, 222, colour)
    return _weathered(picture)


def _outdoors(ground: Colour) -> Pixels:
    sky = np.linspace((128, 166, 212), (208, 220, 230), HEIGHT).astype(np.uint8)
    picture = np.repeat(sky[:, None], WIDTH, axis=1)
    picture[HORIZON:] = ground
    return picture


def _car(picture: Pixels, x: int, y: int, colour: Colour) -> None:
    body = [(0, 0), (0, -15), (16, -19), (27, -33), (60, -33), (73, -19), (90, -14), (90, 0)]
    glass = [(22, -19), (30, -29), (58, -29), (67, -19)]
    for outline, fill in ((body, colour), (glass, (40, 52, 62))):
        cv2.fillPoly(picture, [np.add(outline, (x, y)).astype(np.int32)], fill, cv2.LINE_AA)
    for wheel in (x + 19, x + 71):
        cv2.circle(picture, (wheel, y), 9, (24, 24, 26), -1, cv2.LINE_AA)
        cv2.circle(picture, (wheel, y), 4, (170, 170, 174), -1, cv2.LINE_AA)


def _box(picture: Pixels, corner: tuple[int, int], far: tuple[int, int], colour: Colour) -> None:
    cv2.rectangle(picture, corner, far, colour, -1)


def _weathered(picture: Pixels) -> Pixels:
    grain = np.random.default_rng(0).normal(0, 7, (HEIGHT, WIDTH, 1))
    soft = cv2.GaussianBlur(picture + grain, (0, 0), 0.7)
    return np.clip(soft, 0, 255).astype(np.uint8)
