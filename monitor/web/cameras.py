"""The wall of cameras, and one camera's page: its picture, mask, scores and missed events."""

import math
import time
from http import HTTPStatus
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Query, Response
from numpy.typing import NDArray

from monitor.hub.api import CameraView
from monitor.web.charts import Chart
from monitor.web.pages import Context, picture_response
from prodisc.detector.hysteresis import Hysteresis
from prodisc.features import Floats

router = APIRouter()

TILES_PER_PAGE = 48
_SUSPICION_STEPS = 10  # Coarse, so that calm cameras keep the order of the camera file.

PERIODS = {"hour": 3600, "day": 86400, "week": 7 * 86400}
_RECENT_ALERTS = 5

_ROUND_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
_EACH_SIDE = 4


def _urgency(camera: CameraView) -> tuple[bool, bool, bool, int]:
    nearness = (camera.peak or 0) / (camera.threshold or 1)
    is_urgent = any(alert.priority == "high" for alert in camera.open_alerts)
    return not is_urgent, camera.alert is None, camera.is_scored, -int(nearness * _SUSPICION_STEPS)


@router.get("/")
def wall(
    ctx: Context,
    show: Literal["", "alerting", "blind"] = "",
    search: str = "",
    page: Annotated[int, Query(ge=1)] = 1,
) -> Response:
    """Those that most need a look come first."""
    cameras = sorted(ctx.hub.cameras().values(), key=_urgency)
    groups = {
        "": cameras,
        "alerting": [camera for camera in cameras if camera.alert],
        "blind": [camera for camera in cameras if not camera.is_scored],
    }
    wanted = search.strip().casefold()
    found = [camera for camera in groups[show] if wanted in camera.name.casefold()]
    pages = max(1, math.ceil(len(found) / TILES_PER_PAGE))
    page = min(page, pages)
    return ctx.page(
        "wall.html",
        cameras=found[(page - 1) * TILES_PER_PAGE : page * TILES_PER_PAGE],
        counts={name: len(group) for name, group in groups.items()},
        show=show,
        search=search,
        page=page,
        pages=pages,
    )


def _camera(ctx: Context, name: str) -> CameraView:
    """The name travels in the query: in a path, `a/b` and `..` would not survive."""
    if camera := ctx.hub.camera(name):
        return camera
    raise HTTPException(HTTPStatus.NOT_FOUND, "The camera file has no camera of that name.")


ThisCamera = Annotated[CameraView, Depends(_camera)]


@router.get("/camera")
def camera_page(
    ctx: Context, camera: ThisCamera, period: Literal["hour", "day", "week"] = "day"
) -> Response:
    now = time.time()
    times, scores = ctx.hub.scores(camera.name, now - PERIODS[period], now)
    thresholds = thresholds_around(camera.threshold or 0.5)  # It has none until the model loads.
    # A camera's first minutes fill the chart, and are not a sliver at the end of a day.
    since = min(times[0], now - 60) if len(times) else now - PERIODS[period]
    return ctx.page(
        "camera.html",
        camera=camera,
        zones=given.zones if (given := ctx.hub.config.cameras.get(camera.name)) else {},
        alerts=ctx.hub.alerts(camera=camera.name, limit=_RECENT_ALERTS),
        period=period,
        periods=PERIODS,
        chart=Chart(times, scores, since, now),
        replays={threshold: replay_alerts(times, scores, threshold) for threshold in thresholds},
    )


@router.get("/camera-now")
def camera_now(ctx: Context, camera: ThisCamera) -> Response:
    """The parts of the page that refresh, without the cost of its history."""
    alerts = ctx.hub.alerts(camera=camera.name, limit=_RECENT_ALERTS)
    return ctx.page("camera_now.html", camera=camera, alerts=alerts)


@router.post("/missed")
def missed(ctx: Context, camera: ThisCamera) -> Response:
    if alert_id := ctx.hub.report_missed(camera.name):
        return ctx.go_to(ctx.link(f"alerts/{alert_id}"))
    raise HTTPException(HTTPStatus.CONFLICT, "This camera has seen nothing just now to keep.")


@router.get("/picture")
def picture(ctx: Context, camera: ThisCamera, large: bool = False) -> Response:
    return picture_response(ctx.hub.preview(camera.name, large))


def thresholds_around(threshold: float) -> list[float]:
    lower = [each for each in _ROUND_THRESHOLDS if each < threshold]
    higher = [each for each in _ROUND_THRESHOLDS if each > threshold]
    return [*lower[-_EACH_SIDE:], threshold, *higher[:_EACH_SIDE]]


def replay_alerts(times: NDArray[np.float64], scores: Floats, threshold: float) -> tuple[int, int]:
    """How many alerts, and their seconds: a low threshold gives few, because they never end.

    Steps the real hysteresis, but skips the scores that cannot change it: a week holds many.
    """
    hysteresis = Hysteresis(threshold)
    scores = scores.astype(float)  # Or NumPy would round the threshold, and disagree at it.
    # It asks only which side of its two marks a score is on, so a run's ends speak for the run.
    sides = (scores >= hysteresis.release).astype(np.int8) + (scores >= threshold)
    is_end = np.ones(len(scores), dtype=bool)
    is_end[1:-1] = (sides[1:-1] != sides[:-2]) | (sides[1:-1] != sides[2:])
    times, scores = times[is_end], scores[is_end]
    time_at, score_at = times.data, scores.data  # These index faster than arrays.
    second_at, release = (
        np.flatnonzero(is_end).data,
        hysteresis.release,
    )  # There is a score a second.
    count = seconds = position = 0
    for onset in np.flatnonzero(scores >= threshold).tolist():  # Nothing else opens it.
        if onset >= position:
            count, position, last_high = count + 1, onset, onset
            while position < len(scores) and hysteresis.step(time_at[position], score_at[position]):
                if score_at[position] >= release:
                    last_high = position
                position += 1
            seconds += second_at[last_high] - second_at[onset] + 1
    return count, seconds
