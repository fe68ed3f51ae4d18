"""One camera's page: its picture and mask, its scores, and "it missed something just now"."""

import time
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Response

from monitor.hub.cameras import CameraView
from monitor.web.charts import Chart
from monitor.web.levels import count_alerts, levels_around
from monitor.web.pages import ThisVisit

router = APIRouter()

PERIODS = {"hour": 3600, "day": 86400, "week": 7 * 86400}
_RECENT_ALERTS = 5


def _camera(visit: ThisVisit, name: str) -> CameraView:
    """The name travels in the query: in a path, `a/b` and `..` would not survive."""
    if camera := visit.hub.camera(name):
        return camera
    raise HTTPException(HTTPStatus.NOT_FOUND, "The camera file has no camera of that name.")


ThisCamera = Annotated[CameraView, Depends(_camera)]


@router.get("/camera")
def camera_page(
    visit: ThisVisit, camera: ThisCamera, period: Literal["hour", "day", "week"] = "day"
) -> Response:
    now = time.time()
    times, scores = visit.hub.store.scores.between(camera.name, now - PERIODS[period], now)
    levels = levels_around(camera.threshold or 0.5)  # It has none until the model is loaded.
    # A camera's first minutes fill the chart, and are not a sliver at the end of a day.
    since = min(times[0], now - 60) if len(times) else now - PERIODS[period]
    return visit.page(
        "camera.html",
        camera=camera,
        alerts=visit.hub.store.alerts.find(camera=camera.name, limit=_RECENT_ALERTS),
        period=period,
        periods=PERIODS,
        chart=Chart(times, scores, since, now),
        counts={level: count_alerts(times, scores, level) for level in levels},
    )


@router.get("/camera-now")
def camera_now(visit: ThisVisit, camera: ThisCamera) -> Response:
    """The parts of the page that refresh, without the cost of its history."""
    alerts = visit.hub.store.alerts.find(camera=camera.name, limit=_RECENT_ALERTS)
    return visit.page("camera_now.html", camera=camera, alerts=alerts)


@router.post("/missed")
def missed(visit: ThisVisit, camera: ThisCamera) -> Response:
    if alert_id := visit.hub.missed(camera.name):
        return visit.go_to(visit.link(f"alerts/{alert_id}"))
    raise HTTPException(HTTPStatus.CONFLICT, "This camera has seen nothing just now to keep.")
