"""The list of alerts, one alert's page, and verdicts."""

import shlex
import time
from datetime import datetime
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Response
from pydantic import BaseModel, Field, NaiveDatetime, model_validator

from monitor.store import Alert, Kind, Piece, Verdict
from monitor.web.charts import Chart
from monitor.web.pages import ThisVisit, Visit

router = APIRouter()

ALERTS_PER_PAGE = 50
_CLIP_PATIENCE_SECONDS = 60
_LocalTime = Annotated[NaiveDatetime, Field(ge=datetime(1971, 1, 1), lt=datetime(9999, 1, 1))]


class Filters(BaseModel):
    """They go with the operator from the list to each alert, and from each verdict to the next."""

    camera: str | None = None
    verdict: Verdict | Literal["unreviewed"] | None = None
    kind: Kind | None = None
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

    def find(self, visit: Visit, before: int | None, limit: int) -> list[Alert]:
        zone = visit.hub.config.time_zone
        since, until = (
            None if edge is None else edge.replace(tzinfo=zone).timestamp()
            for edge in (self.since, self.until)
        )
        return visit.hub.store.alerts.find(
            self.camera, since, until, self.verdict, self.kind, before, limit
        )

    def first_unreviewed(self, visit: Visit, before: int | None = None) -> Alert | None:
        waiting = self.model_copy(update={"verdict": "unreviewed"})
        return next(iter(waiting.find(visit, before, 1)), None)


def _alert(visit: ThisVisit, alert_id: str) -> Alert:
    if alert := visit.hub.store.alerts.get(alert_id):
        return alert
    raise HTTPException(HTTPStatus.NOT_FOUND, "There is no such alert, or it is no longer kept.")


ThisAlert = Annotated[Alert, Depends(_alert)]
TheFilters = Annotated[Filters, Query()]


@router.get("/alerts")
def alert_list(visit: ThisVisit, filters: TheFilters) -> Response:
    found = filters.find(visit, filters.before, ALERTS_PER_PAGE + 1)
    names = {*visit.hub.config.cameras, filters.camera}  # A removed camera keeps its alerts.
    return visit.page(
        "alerts.html",
        filters=filters,
        cameras=[(name, name) for name in sorted(filter(None, names), key=str.casefold)],
        first_unreviewed=filters.first_unreviewed(visit),
        alerts=found[:ALERTS_PER_PAGE],
        data_dir=shlex.quote(str(visit.hub.config.data_dir.resolve())),
        has_older=len(found) > ALERTS_PER_PAGE,
        judged=filters.judged and visit.hub.store.alerts.get(filters.judged),
    )


@router.get("/alerts/{alert_id}")
def alert_page(visit: ThisVisit, alert: ThisAlert, filters: TheFilters) -> Response:
    store = visit.hub.store
    times, scores = store.curve(alert)
    has_curve = len(times) and times[-1] > times[0]
    return visit.page(
        "alert.html",
        alert=alert,
        filters=filters,
        camera=visit.hub.camera(alert.camera),
        chart=Chart(times, scores, times[0], times[-1]) if has_curve else None,
        has_snapshot=store.evidence.path(alert.id, Piece.SNAPSHOT),
        has_clip=alert.clip_codec and store.evidence.path(alert.id, Piece.CLIP),
        is_recent=time.time() - alert.started_at < _CLIP_PATIENCE_SECONDS,
        older=next(iter(filters.find(visit, alert.seq, 1)), None),
        judged=filters.judged and store.alerts.get(filters.judged),
    )


@router.post("/alerts/{alert_id}")
def judge(
    visit: ThisVisit,
    alert: ThisAlert,
    filters: TheFilters,
    choice: Annotated[Verdict | Literal["none"], Form()],
) -> Response:
    """Moves on to the next unreviewed alert that the filters allow: older ones first."""
    if not visit.hub.judge(alert.id, None if choice == "none" else choice):
        raise HTTPException(HTTPStatus.CONFLICT, "This kind of alert takes no verdict.")
    if choice == "none":
        return visit.go_to(visit.link(f"alerts/{alert.id}", filters.query))
    following = filters.first_unreviewed(visit, alert.seq) or filters.first_unreviewed(visit)
    path = f"alerts/{following.id}" if following else "alerts"
    return visit.go_to(visit.link(path, filters.query, judged=alert.id))
