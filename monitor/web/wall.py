"""The wall of cameras, with those that most need a look first."""

import math
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from monitor.hub.cameras import CameraView
from monitor.web.pages import ThisVisit

router = APIRouter()

TILES_PER_PAGE = 48
_SUSPICION_STEPS = 10  # Coarse, so that calm cameras keep the order of the camera file.


def _urgency(camera: CameraView) -> tuple[bool, bool, int]:
    nearness = (camera.peak or 0) / (camera.threshold or 1)
    return camera.alert is None, camera.is_scored, -int(nearness * _SUSPICION_STEPS)


@router.get("/")
def wall(
    visit: ThisVisit,
    show: Literal["", "alerting", "blind"] = "",
    search: str = "",
    page: Annotated[int, Query(ge=1)] = 1,
) -> Response:
    cameras = sorted(visit.hub.cameras().values(), key=_urgency)
    groups = {
        "": cameras,
        "alerting": [camera for camera in cameras if camera.alert],
        "blind": [camera for camera in cameras if not camera.is_scored],
    }
    wanted = search.strip().casefold()
    found = [camera for camera in groups[show] if wanted in camera.name.casefold()]
    pages = max(1, math.ceil(len(found) / TILES_PER_PAGE))
    page = min(page, pages)
    return visit.page(
        "wall.html",
        cameras=found[(page - 1) * TILES_PER_PAGE : page * TILES_PER_PAGE],
        counts={name: len(group) for name, group in groups.items()},
        show=show,
        search=search,
        page=page,
        pages=pages,
    )
