"""The report's pictures, each as a data URL. No text from users is drawn into them."""

import base64
import io
import warnings
from collections.abc import Sequence
from importlib import import_module

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from prodisc.evaluation import metrics
from prodisc.evaluation.scored import ScoredVideo
from prodisc.features import Floats, Pixels

BLUE, RED, AMBER, GREY = "#1f66b0", "#c62f2f", "#c98a00", "#6b7280"
THRESHOLDS = np.linspace(0.02, 0.98, 49)
THUMBNAIL_WIDTH = 400
MAP_NEIGHBOURS = 15
_CHART_INCHES, _CURVE_INCHES = (5.2, 3.9), (3.6, 1.7)
_MARKS = {"normal": ("^", BLUE), "abnormal video, unmarked": (".", AMBER), "abnormal": ("*", RED)}


def roc(results: Sequence[ScoredVideo]) -> str | None:
    figure, axes = _chart(_CHART_INCHES)
    kinds = (("frames", metrics.frames(results), BLUE), ("clips", metrics.clips(results), AMBER))
    for name, samples, colour in kinds:
        if samples.has_both_classes:
            false, true, _ = roc_curve(samples.truth, samples.scores, sample_weight=samples.weights)
            axes.plot(100 * false, 100 * true, colour, label=f"{name}, AUC {samples.auc:.1f}")
    if not axes.lines:
        return None
    axes.plot([0, 100], [0, 100], ":", color=GREY, label="chance")
    axes.set(xlabel="normal taken for abnormal (%)", ylabel="abnormal found (%)")
    axes.legend(loc="lower right", frameon=False)
    return _drawn(figure)


def trade_off(results: Sequence[ScoredVideo], threshold: float) -> str:
    steps = sorted({*THRESHOLDS.tolist(), threshold})
    counts = [metrics.count_alerts([each.at_threshold(at) for each in results]) for at in steps]
    shares = (
        ("events caught", [each.caught for each in counts], counts[0].videos_with_events, BLUE),
        ("alerted", [each.flagged for each in counts], counts[0].videos_without_times, AMBER),
        ("false alerts", [each.false for each in counts], counts[0].videos_with_normal, RED),
    )
    figure, axes = _chart(_CHART_INCHES)
    for name, videos, total, colour in shares:
        if total:
            axes.plot(steps, 100 * np.array(videos) / total, colour, label=f"{name}, of {total}")
    axes.axvline(threshold, color=GREY, linestyle="--", linewidth=1)
    axes.set(xlabel="alert threshold", ylabel="videos (%)", xlim=(0, 1), ylim=(-3, 103))
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize="small")
    return _drawn(figure)


def score_curve(result: ScoredVideo, threshold: float) -> str:
    """The paper's figure 6."""
    figure, axes = _chart(_CURVE_INCHES)
    for start, end in result.video.events or ():
        axes.axvspan(start, end, color=RED, alpha=0.15, linewidth=0)
    edges = np.append(result.spans[:, 0], result.spans[-1, 1])
    axes.stairs(result.scores, edges, baseline=None, color=BLUE, linewidth=1.4)
    axes.axhline(threshold, color=GREY, linestyle="--", linewidth=1)
    tops = np.full(len(result.alert_starts), 1.05)
    axes.plot(result.alert_starts, tops, "v", color=RED, clip_on=False)
    axes.set(xlim=(0, edges[-1]), ylim=(-0.03, 1.1), yticks=(0, 0.5, 1))
    axes.xaxis.set_major_formatter("{x:g} s")
    axes.locator_params("x", nbins=5)
    return _drawn(figure)


def feature_map(before: Floats, after: Floats, kinds: np.ndarray) -> str | None:
    """The paper's figure 5. None where there are too few segments to lay out."""
    if len(kinds) <= MAP_NEIGHBOURS:
        return None
    umap = import_module("umap")  # Here, because it compiles for several seconds.

    figure = Figure((2 * _CHART_INCHES[0], _CHART_INCHES[1]), layout="constrained")
    titles = ("Baseline: the head's input features", "ProDisc: after the prototypes")
    for axes, features, title in zip(figure.subplots(1, 2), (before, after), titles, strict=True):
        layout = umap.UMAP(MAP_NEIGHBOURS, metric="cosine", random_state=0, n_jobs=1)
        # It warns that its default layout will change, and either will do.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            points = layout.fit_transform(features)
        for kind, (marker, colour) in _MARKS.items():
            if (chosen := kinds == kind).any():
                axes.scatter(*points[chosen].T, 24, colour, marker=marker, lw=0, label=kind)
        axes.set(title=title, xticks=(), yticks=())
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return _drawn(figure)


def thumbnail(picture: Pixels) -> str:
    height, width = picture.shape[:2]
    size = (THUMBNAIL_WIDTH, max(THUMBNAIL_WIDTH * height // width, 1))
    small = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    return _data_url("image/jpeg", cv2.imencode(".jpg", small[..., ::-1])[1].tobytes())


def _chart(inches: tuple[float, float]) -> tuple[Figure, Axes]:
    figure = Figure(inches, layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _drawn(figure: Figure) -> str:
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg")
    return _data_url("image/svg+xml", drawing.getvalue())


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
