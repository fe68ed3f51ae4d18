"""What all pages share. Every link is relative, so the console works under any address."""

from collections.abc import Mapping
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, cast
from urllib.parse import urlencode

from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from monitor.hub.api import HubApi

_NO_PICTURE = (Path(__file__).parent / "static" / "no-picture.svg").read_bytes()
_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


class RequestContext:
    """One request, and the ways to answer it."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.hub = cast(HubApi, request.app.state.hub)
        self.path: str = request.scope["path"].removeprefix(request.scope["root_path"])[1:]
        self._top = "../" * self.path.count("/") or "./"

    def link(self, path: str, query: Mapping[str, object] | None = None, **more: object) -> str:
        """`path` starts at the console's top. Empty values are left out."""
        given = {key: value for key, value in {**(query or {}), **more}.items() if value}
        return self._top + (f"{path}?{urlencode(given)}" if given else path)

    def go_to(self, link: str) -> RedirectResponse:
        return RedirectResponse(link, HTTPStatus.SEE_OTHER)

    def page(self, template: str, status: int = HTTPStatus.OK, **values: object) -> HTMLResponse:
        form_token = getattr(self.request.state, "form_token", None)
        text = _templates.get_template(template).render(
            values, ctx=self, link=self.link, form_token=form_token
        )
        return HTMLResponse(text, status)

    def local(self, time: float) -> datetime:
        """In the site's time zone, which its schedules and its cameras' clocks use too."""
        zone = self.hub.config.time_zone
        return datetime.fromtimestamp(time, zone).astimezone(zone)


Context = Annotated[RequestContext, Depends()]


def picture_response(jpeg: bytes | None) -> Response:
    if jpeg is None:
        return Response(_NO_PICTURE, media_type="image/svg+xml")
    return Response(jpeg, media_type="image/jpeg")


def error_page(request: Request, error: Exception) -> HTMLResponse:
    headers: Mapping[str, str] = {}
    match error:
        case HTTPException():
            status, reason, headers = error.status_code, error.detail, error.headers or {}
        case RequestValidationError():
            mistake = error.errors()[0]
            _, field, *_ = mistake["loc"]
            status, reason = HTTPStatus.BAD_REQUEST, f"{field}: {mistake['msg']}."
        case _:
            status, reason = HTTPStatus.INTERNAL_SERVER_ERROR, "The monitor's log has the cause."
    request.state.form_token = None  # The full frame reads the store, which may be what failed.
    title = HTTPStatus(status).phrase
    response = RequestContext(request).page("error.html", status, title=title, reason=reason)
    response.headers.update(headers)
    return response


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


_templates.filters["duration"] = _duration
