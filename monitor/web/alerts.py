"""The list of alerts, one alert's page with its snapshot and clip, and verdicts."""

import shlex
import time
from datetime import datetime
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field, NaiveDatetime, model_validator

from monitor.hub.api import Alert, Kind, Verdict
from monitor.web.charts import Chart
from monitor.web.pages import Context, RequestContext, picture_response

router = APIRouter()

ALERTS_PER_PAGE = 50
_CLIP_PATIENCE_SECONDS = 120  # A shared clip is cut up to 50 s on, and may then need masking.
_LocalTime = Annotated[NaiveDatetime, Field(ge=datetime(1971, 1, 1), lt=datetime(9999, 1, 1))]


class Filters(BaseModel):
    """They go with the operator from the list to each alert, and from each verdict to the next."""

    camera: str | None = None
    verdict: Verdict | Literal["unreviewed"] | None = None
    kind: Kind | None = None
    event: str | None = None
    since: _LocalTime | None = None
    until: _LocalTime | None = None
    before: int | None = Field(default=None, ge=0, lt=2**63, exclude=True)
    judged: str | None = Field(default=None, exclude=True)  # the alert that was just judged

    @model_validator(mode="before")
    @classmethod
    def _empty_means_any(cls, fields: dict[str, object]) -> dict[str, object]:
        return {key: value for key, value in fields.items() if value != ""}

    @property
    def query(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude_none=True)

    def find(self, ctx: RequestContext, before: int | None, limit: int) -> list[Alert]:
        zone = ctx.hub.config.time_zone
        since, until = (
            None if edge is None else edge.replace(tzinfo=zone).timestamp()
            for edge in (self.since, self.until)
        )
        return ctx.hub.alerts(
            self.camera, since, until, self.verdict, self.kind, before, limit, self.event
        )

    def first_unreviewed(self, ctx: RequestContext, before: int | None = None) -> Alert | None:
        waiting = self.model_copy(update={"verdict": "unreviewed"})
        return next(iter(waiting.find(ctx, before, 1)), None)


def _alert(ctx: Context, alert_id: str) -> Alert:
    if alert := ctx.hub.alert(alert_id):
        return alert
    raise HTTPException(HTTPStatus.NOT_FOUND, "There is no such alert, or it is no longer kept.")


ThisAlert = Annotated[Alert, Depends(_alert)]
TheFilters = Annotated[Filters, Query()]


@router.get("/alerts")
def alert_list(ctx: Context, filters: TheFilters) -> Response:
    found = filters.find(ctx, filters.before, ALERTS_PER_PAGE + 1)
    names = {*ctx.hub.config.cameras, filters.camera}  # A removed camera keeps its alerts.
    return ctx.page(
        "alerts.html",
        filters=filters,
        cameras=[(name, name) for name in sorted(filter(None, names), key=str.casefold)],
        events=[
            (each, each) for each in sorted({*ctx.hub.alerted_events(), filters.event or ""} - {""})
        ],
        first_unreviewed=filters.first_unreviewed(ctx),
        alerts=found[:ALERTS_PER_PAGE],
        data_dir=shlex.quote(str(ctx.hub.config.data_dir.resolve())),
        has_older=len(found) > ALERTS_PER_PAGE,
        judged=filters.judged and ctx.hub.alert(filters.judged),
    )


@router.get("/alerts/{alert_id}")
def alert_page(ctx: Context, alert: ThisAlert, filters: TheFilters) -> Response:
    times, scores = ctx.hub.curve(alert)
    has_curve = len(times) and times[-1] > times[0]
    return ctx.page(
        "alert.html",
        alert=alert,
        filters=filters,
        camera=ctx.hub.camera(alert.camera),
        chart=Chart(times, scores, times[0], times[-1]) if has_curve else None,
        has_snapshot=ctx.hub.has_snapshot(alert),
        has_clip=alert.clip_codec and ctx.hub.clip(alert),
        is_recent=time.time() - alert.started_at < _CLIP_PATIENCE_SECONDS,
        older=next(iter(filters.find(ctx, alert.seq, 1)), None),
        judged=filters.judged and ctx.hub.alert(filters.judged),
    )


@router.post("/alerts/{alert_id}")
def judge(
    ctx: Context,
    alert: ThisAlert,
    filters: TheFilters,
    choice: Annotated[Verdict | Literal["none"], Form()],
) -> Response:
    """Moves on to the next unreviewed alert that the filters allow: older ones first."""
    if not ctx.hub.set_verdict(alert.id, None if choice == "none" else choice):
        raise HTTPException(HTTPStatus.CONFLICT, "This kind of alert takes no verdict.")
    if choice == "none":
        return ctx.go_to(ctx.link(f"alerts/{alert.id}", filters.query))
    following = filters.first_unreviewed(ctx, alert.seq) or filters.first_unreviewed(ctx)
    path = f"alerts/{following.id}" if following else "alerts"
    return ctx.go_to(ctx.link(path, filters.query, judged=alert.id))


@router.get("/alerts/{alert_id}/snapshot.jpg")
def snapshot(ctx: Context, alert: ThisAlert) -> Response:
    return picture_response(ctx.hub.snapshot(alert))


@router.get("/alerts/{alert_id}/clip.mp4")
def clip(ctx: Context, alert: ThisAlert, original: bool = False) -> Response:
    """In H.264, unless the camera's own packets are asked for and common players take them."""
    if not (recorded := ctx.hub.clip(alert)):
        raise HTTPException(HTTPStatus.NOT_FOUND, "This alert has no clip.")
    is_kept = original and alert.clip_codec == "hevc"
    path = recorded if is_kept else ctx.hub.playable_clip(alert)
    if path := path or (recorded if original else None):
        return FileResponse(path, media_type="video/mp4")
    raise HTTPException(HTTPStatus.INTERNAL_SERVER_ERROR, "The clip could not be converted.")
