"""The evaluation report: one HTML page that needs nothing else to show."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from prodisc.datasets.examples import Example
from prodisc.detector.model import Model
from prodisc.detector.scoring import head_inputs
from prodisc.errors import InputError
from prodisc.evaluation.metrics import Line, seconds_inside
from prodisc.evaluation.scored import ScoredVideo
from prodisc.files import replacing
from prodisc.settings import CameraSettings

MAP_POINTS = 2000
_EXTRA_MODULES = ("matplotlib", "umap")


class Report:
    """Made before the long work, so that a missing extra or a bad folder costs no time."""

    def __init__(self, folder: Path, model: Model, videos: int, settings: CameraSettings) -> None:
        if missing := [name for name in _EXTRA_MODULES if not find_spec(name)]:
            raise InputError(f"--report needs {missing[0]}: pip install '.[report]' in a checkout")
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / "report.html"
        self._model, self._settings = model, settings
        self._points_per_video = max(MAP_POINTS // videos, 1)
        self._points: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def sample(self, example: Example) -> None:
        """Keep some of a video's segments, before and after the head's prototypes, for the map."""
        count, head = len(example.spans), self._model.head
        chosen = np.sort(np.random.default_rng(count).permutation(count)[: self._points_per_video])
        inputs = head_inputs(self._model, example.views[0])[chosen]
        with torch.inference_mode():  # Prototypes act on each segment alone: gaps do no harm.
            enhanced = head(torch.from_numpy(inputs[None]))[1][0].numpy()
        spans, video = example.spans[chosen], example.video
        inside = seconds_inside(spans, video.events or ()) > np.diff(spans)[:, 0] / 2
        unmarked = video.abnormal and not video.events
        kinds = np.where(inside, "abnormal", "abnormal video, unmarked" if unmarked else "normal")
        self._points.append((inputs[:, : head.shape.width], enhanced, kinds))

    def write(
        self, title: str, summary: Sequence[Line], results: Sequence[ScoredVideo], threshold: float
    ) -> Path:
        from prodisc.evaluation.report import figures, page  # These need the extra.

        feature_map = figures.feature_map(*map(np.concatenate, zip(*self._points, strict=True)))
        html = page.render(title, summary, results, threshold, feature_map, self._settings)
        with replacing(self._path) as draft:
            draft.write_text(html, encoding="utf-8", errors="replace")
        return self._path
