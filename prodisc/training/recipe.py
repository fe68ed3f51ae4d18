"""The settings of a training run, and the three sets of them that prodisc-train uses."""

from dataclasses import asdict, dataclass

from prodisc.detector.head import HeadShape
from prodisc.features import FeatureSpec

# Features from any extractor are scaled to this typical length.
INPUT_LENGTH = 14
MAX_SCRATCH_STEPS, MAX_SITE_STEPS = 300, 1000
# Fewer videos get fewer steps, or the head learns them by heart.
STEPS_PER_VIDEO = 4
MIN_SCRATCH_STEPS, MIN_SITE_STEPS = 60, 150


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's, or its authors' code's where the paper is silent."""

    shape: HeadShape  # of a new head; a starting head keeps its own
    steps: int = MAX_SCRATCH_STEPS
    videos_per_class: int = 30  # in each batch
    learning_rate: float = 0.005
    anneal: bool = False  # the learning rate falls to zero along a cosine
    weight_decay: float = 0.0005
    top_share: float = 1 / 6  # of a video's segments that MIL looks at; 0 is the highest alone
    warm_up_share: float = 0  # of the first steps, in which MIL narrows from all segments to those
    mil_weight: float = 15
    pide_weight: float = 5
    label_aware: bool = False  # PIDE knows that a normal video's highest segment is normal
    dropout: float = 0  # on the embedding
    prior_dropout: float = 0  # the share of videos that the classifier must score unaided
    scene_mixing: float = 0  # the most of a normal embedding that is added to a video's
    averaged_share: float = 0  # of the last steps, whose weights are averaged

    def record(self) -> dict[str, float]:
        """For a model's metadata, which holds the shape already."""
        return {name: value for name, value in asdict(self).items() if name != "shape"}


def paper_recipe(spec: FeatureSpec, feature_length: float) -> Recipe:
    """The paper's method. `feature_length` is the typical length of a feature vector."""
    shape = _fresh_shape(spec, feature_length).model_copy(update={"hidden": (256, 128, 64)})
    return Recipe(shape, anneal=True, weight_decay=0.005)


def scratch_recipe(spec: FeatureSpec, feature_length: float, videos: int) -> Recipe:
    """For features that the starter model cannot read. Chosen on UCF-Crime's training videos."""
    return Recipe(
        _fresh_shape(spec, feature_length).model_copy(update={"projection": 128, "window": 3}),
        steps=min(MAX_SCRATCH_STEPS, max(MIN_SCRATCH_STEPS, STEPS_PER_VIDEO * videos)),
        learning_rate=0.001,
        label_aware=True,
        warm_up_share=0.2,
        scene_mixing=1.5,
        averaged_share=0.5,
    )


def site_recipe(shape: HeadShape, videos: int) -> Recipe:
    """Corrects a working detector."""
    return Recipe(
        shape,
        steps=min(MAX_SITE_STEPS, max(MIN_SITE_STEPS, videos)),
        videos_per_class=8,
        learning_rate=0.001,
        weight_decay=0,
        top_share=1 / 3,
        pide_weight=1,  # At the paper's weight, a few dozen videos are learnt by heart.
        label_aware=True,
        dropout=0.3,
        averaged_share=0.5,
    )


def _fresh_shape(spec: FeatureSpec, feature_length: float) -> HeadShape:
    if spec.kind == "clip":  # Published CLIP features are often longer than a camera's.
        return HeadShape(width=spec.width, unit_length=True, input_scale=INPUT_LENGTH)
    return HeadShape(width=spec.width, input_scale=INPUT_LENGTH / (feature_length or 1))
