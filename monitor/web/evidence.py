"""Pictures and clips. The hub only passes them on: it never decodes one."""

import logging
import threading
from http import HTTPStatus
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

from monitor.store import Piece, Store
from monitor.web.alerts import ThisAlert
from monitor.web.camera import ThisCamera
from monitor.web.pages import ThisVisit
from monitor.web.playable import as_h264
from prodisc.errors import InputError

log = logging.getLogger(__name__)
router = APIRouter()

_MP4 = "video/mp4"
_NO_PICTURE = (Path(__file__).parent / "static" / "no-picture.svg").read_bytes()
# One at a time spares the cameras' cores, and a browser asks for a clip several times at once.
_converting = threading.Lock()


def _picture(jpeg: bytes | None) -> Response:
    if jpeg is None:
        return Response(_NO_PICTURE, media_type="image/svg+xml")
    return Response(jpeg, media_type="image/jpeg")


@router.get("/picture")
def picture(visit: ThisVisit, camera: ThisCamera, large: bool = False) -> Response:
    return _picture(visit.hub.preview(camera.name, large))


@router.get("/alerts/{alert_id}/snapshot.jpg")
def snapshot(visit: ThisVisit, alert: ThisAlert) -> Response:
    return _picture(visit.hub.store.evidence.read(alert.id, Piece.SNAPSHOT))


@router.get("/alerts/{alert_id}/clip.mp4")
def clip(visit: ThisVisit, alert: ThisAlert, original: bool = False) -> Response:
    """In H.264, which every browser plays, unless the camera's own packets are asked for."""
    evidence = visit.hub.store.evidence
    path = evidence.path(alert.id, Piece.CLIP)
    if path is None:
        raise HTTPException(HTTPStatus.NOT_FOUND, "This alert has no clip.")
    if original or alert.clip_codec == "h264":
        return FileResponse(path, media_type=_MP4)
    if not evidence.path(alert.id, Piece.PLAYABLE):
        _convert(visit.hub.store, alert.id, path)
    if playable := evidence.path(alert.id, Piece.PLAYABLE):
        return FileResponse(playable, media_type=_MP4)
    raise HTTPException(HTTPStatus.INTERNAL_SERVER_ERROR, "The clip could not be converted.")


def _convert(store: Store, alert_id: str, clip: Path) -> None:
    with _converting:
        if store.evidence.path(alert_id, Piece.PLAYABLE):
            return
        try:
            store.evidence.save(alert_id, Piece.PLAYABLE, as_h264(clip))
        except InputError as error:
            log.warning("%s", error)
        store.flush()
