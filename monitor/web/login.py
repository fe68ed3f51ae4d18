"""Logging in and out, and the check that guards every other page."""

import logging
import math
import re
import time
from http import HTTPStatus
from typing import Annotated, cast

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Request, Response

from monitor.hub.hub import Hub
from monitor.web import access
from monitor.web.pages import ThisVisit

log = logging.getLogger(__name__)
router = APIRouter()

_OWN_PAGE = re.compile(r"(camera|alerts(/[\w-]+)?)?(\?[!-~]*)?")


class Auth:
    """Used by coroutines alone, which share one thread, so it needs no lock."""

    def __init__(self, hub: Hub) -> None:
        self._hub, self._data_dir = hub, hub.config.data_dir
        self._stored_password: str | None = None
        self.sessions, self.guesses = access.Sessions(self._data_dir), access.Guesses()
        # Browsers share cookies between ports, and a machine may run two monitors.
        self.cookie = f"prodisc-{hub.config.console.port}"
        self.password()  # Made at the start, so that the log can say where it is.

    def password(self) -> str:
        if chosen := self._hub.config.console_password:
            return chosen.get_secret_value()
        self._stored_password = self._stored_password or access.stored_password(self._data_dir)
        return self._stored_password


async def _door(request: Request) -> Auth:
    is_foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    if request.method == "POST" and is_foreign:
        raise HTTPException(HTTPStatus.FORBIDDEN, "This form was sent from another site.")
    return cast(Auth, request.app.state.door)


TheDoor = Annotated[Auth, Depends(_door)]
Destination = Annotated[str, Query(alias="next")]


async def require_session(visit: ThisVisit, door: TheDoor) -> str:
    """The session's token. A form must also carry the token that its page was given."""
    request = visit.request
    session = request.cookies.get(door.cookie, "")
    if not door.sessions.is_valid(session, door.password(), time.time()):
        query = request.scope["query_string"].decode("latin-1")
        wanted = f"{visit.path}?{query}" if query else visit.path
        location = visit.link("login", next=wanted if _OWN_PAGE.fullmatch(wanted) else "")
        raise HTTPException(HTTPStatus.SEE_OTHER, "Log in first.", {"Location": location})
    request.state.form_token = access.form_token(session)
    if request.method == "POST":
        given = str((await request.form()).get("token", ""))
        if not access.same_secret(given, request.state.form_token):
            reason = "Nothing was changed: that page was out of date. Reload it and try again."
            raise HTTPException(HTTPStatus.FORBIDDEN, reason)
    return session


@router.get("/login")
def login_page(visit: ThisVisit, destination: Destination = "") -> Response:
    return visit.page("login.html", destination=destination, problem=None)


@router.post("/login")
async def log_in(
    visit: ThisVisit,
    door: TheDoor,
    password: Annotated[str, Form()] = "",
    destination: Destination = "",
) -> Response:
    request, now = visit.request, time.monotonic()
    source = request.client.host if request.client else ""
    if wait := math.ceil(door.guesses.wait(source, now)):
        problem = f"Too many wrong passwords. Try again in {math.ceil(wait / 60)} min."
        status = HTTPStatus.TOO_MANY_REQUESTS
        refusal = visit.page("login.html", status, destination=destination, problem=problem)
        refusal.headers["Retry-After"] = str(wait)
        return refusal
    # Pasting from a terminal brings spaces with it.
    if not access.same_secret(password.strip(), door.password().strip()):
        door.guesses.wrong(source, now)
        log.warning("console: wrong password from %r", source)
        return visit.page(
            "login.html", HTTPStatus.FORBIDDEN, destination=destination, problem="Wrong password."
        )
    response = visit.go_to(visit.link(destination if _OWN_PAGE.fullmatch(destination) else ""))
    response.set_cookie(
        door.cookie,
        door.sessions.begin(door.password(), time.time()),
        max_age=access.SESSION_SECONDS,
        path=None,  # The browser then picks the console's top, wherever a proxy has put that.
        secure=request.headers.get("Origin", "").startswith("https:"),
        httponly=True,
        samesite="lax",  # Not strict: the link in a message must open its alert.
    )
    return response


@router.post("/logout")
async def log_out(
    visit: ThisVisit, door: TheDoor, session: Annotated[str, Depends(require_session)]
) -> Response:
    door.sessions.end(session, door.password())
    return visit.go_to(visit.link("login"))
