"""Real second looks for feature vectors, so that tests can rearrange and repeat them."""

from functools import cache

from prodisc.datasets.second_looks import shared_encoder
from prodisc.features import ROI

_segments = {}


def remember(features, segments):
    _segments.update(zip((each[: ROI.stop].tobytes() for each in features), segments, strict=True))


def look_at(vector):
    return _look(vector[: ROI.stop].tobytes())


@cache
def _look(key):
    return shared_encoder("auto", None).encode(_segments[key].second_look())
