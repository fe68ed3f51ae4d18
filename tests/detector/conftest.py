import pytest

from prodisc.detector.model import Model
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.features import CAMERA_FEATURES
from prodisc.video.segments import Segmenter
from tests.detector.looks import remember


@pytest.fixture(scope="session")
def starter():
    return Model.load()


@pytest.fixture(scope="session")
def features_of():
    """Timed frames to features, as one camera makes them."""
    extractor = FeatureExtractor(CAMERA_FEATURES)

    def encode(frames, ignore=()):
        kv_cache = extractor.encoder.new_memory()
        segments = list(Segmenter(ignore).cut_all(frames))
        features = extractor.extract([(kv_cache, each) for each in segments])
        remember(features, segments)
        return features

    return encode
