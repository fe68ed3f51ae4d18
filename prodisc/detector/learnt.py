"""What a camera has learnt, as versioned safetensors bytes that the hub keeps for it."""

import hashlib
import logging
from dataclasses import fields
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from prodisc.detector.baseline import View, Views
from prodisc.detector.suppressions import Suppressions

FORMAT_VERSION = 1

log = logging.getLogger(__name__)


class Basis(NamedTuple):
    """Names for what the learning depends on."""

    model: str  # all of it
    settings: str  # the views
    watch: str  # their normal for the watch phrases


def pack(basis: Basis, views: Views, excuses: Suppressions) -> bytes:
    arrays = {name: _key(text) for name, text in basis._asdict().items()}
    arrays["version"] = np.array([FORMAT_VERSION])
    for field in fields(View):
        arrays[f"views.{field.name}"] = np.array([getattr(v, field.name) for v in views.known])
    arrays |= {f"excuses.{name}": array for name, array in vars(excuses).items()}
    return safetensors.numpy.save(arrays)


def restore(packed: bytes, basis: Basis, views: Views, excuses: Suppressions) -> bool:
    """Fill `views` and `excuses` with whatever still applies, and say whether all of it does.

    Damage must not stop a camera.
    """
    try:
        arrays = safetensors.numpy.load(packed)
        if arrays["version"][0] != FORMAT_VERSION:
            return False
        same = {name: (arrays[name] == _key(text)).all() for name, text in basis._asdict().items()}
        saved = {name: arrays[f"excuses.{name}"] for name in vars(excuses)}
        columns = [arrays[f"views.{field.name}"] for field in fields(View)]
    except (safetensors.SafetensorError, KeyError):
        log.warning("a camera's saved calibration is damaged, so it starts afresh")
        return False
    if same["model"]:
        vars(excuses).update(saved)
        if same["settings"]:
            views.known = [View(*values) for values in zip(*columns, strict=True)]
    return all(same.values())


def _key(text: str) -> np.typing.NDArray[np.uint8]:
    return np.frombuffer(hashlib.sha256(text.encode()).digest(), np.uint8)
