"""Logging in to the console: the password, sessions, a limit on guesses, and each page's check."""

import hmac
import logging
import math
import re
import secrets
import time
from collections import deque
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Literal, cast

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Request, Response
from pydantic import BaseModel, ValidationError

from monitor.config.schema import MIN_CONSOLE_PASSWORD
from monitor.hub.api import HubApi
from monitor.web.pages import Context
from prodisc.errors import InputError
from prodisc.files import replacing

log = logging.getLogger(__name__)

SESSION_SECONDS = 30 * 24 * 3600
MAX_SESSIONS = 1000
GUESS_SECONDS = 600
GUESSES_PER_ADDRESS = 10
GUESSES_IN_ALL = 100
_OWNER_ONLY = 0o600

router = APIRouter()

_OWN_PAGE = re.compile(r"(camera|alerts(/[\w-]+)?)?(\?[!-~]*)?")


def stored_password(data_dir: Path) -> str:
    """The password of a monitor whose camera file sets none. The first call makes it."""
    path = data_dir / "console-password"
    if not path.exists():
        try:
            _write_privately(path, secrets.token_hex(10) + "\n")
        except OSError as error:
            raise InputError(
                f"{path}: cannot be written: {error.strerror}; mend that, or set `console_password`"
            ) from None
    try:
        password = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError):
        password = ""
    if len(password) < MIN_CONSOLE_PASSWORD or not password.isprintable():
        raise InputError(
            f"{path}: must be one readable line of {MIN_CONSOLE_PASSWORD} or more characters, "
            "in UTF-8; delete it, and a new password is made"
        )
    log.info("the console's password is in %s", path.resolve())
    return password


def form_token(session: str) -> str:
    """Proves that a form came from a page served to this login."""
    return _digest(session, "form")


def same_secret(given: str, expected: str) -> bool:
    return hmac.compare_digest(_digest(given, "compare"), _digest(expected, "compare"))


class _SessionFile(BaseModel):
    version: Literal[1] = 1
    ends: dict[str, float] = {}  # by a digest of each session's token, oldest first


class Sessions:
    """Outlives a restart, so that a wall display stays up. A new password ends every session."""

    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / "console-sessions.json"
        self._ends: dict[str, float] = {}
        try:
            self._ends = _SessionFile.model_validate_json(self._path.read_bytes()).ends
        except FileNotFoundError:
            pass
        except (OSError, ValidationError):
            log.warning("%s cannot be read; everyone must log in again", self._path)

    def begin(self, password: str, now: float) -> str:
        token = secrets.token_urlsafe()
        alive = [(key, end) for key, end in self._ends.items() if end > now]
        alive.append((_digest(token, password), now + SESSION_SECONDS))
        self._ends = dict(alive[-MAX_SESSIONS:])
        self._save()
        return token

    def is_valid(self, token: str, password: str, now: float) -> bool:
        return self._ends.get(_digest(token, password), 0) > now

    def end(self, token: str, password: str) -> None:
        self._ends.pop(_digest(token, password), None)
        self._save()

    def _save(self) -> None:
        try:
            _write_privately(self._path, _SessionFile(ends=self._ends).model_dump_json())
        except (OSError, InputError) as error:  # A full disk must not lock the operator out.
            log.warning("console logins and logouts will not outlast a restart: %s", error)


class Guesses:
    """Counts wrong passwords by address, and in all, since a guesser may have many addresses."""

    def __init__(self) -> None:
        self._wrong: deque[tuple[float, str]] = deque(maxlen=GUESSES_IN_ALL)

    def wrong(self, address: str, now: float) -> None:
        self._wrong.append((now, address))

    def wait(self, address: str, now: float) -> float:
        """The seconds until this address may try a password; 0 if it may now."""
        everyone = [at for at, _ in self._wrong]
        own = [at for at, source in self._wrong if source == address]
        waits = [
            times[-limit] + GUESS_SECONDS - now
            for times, limit in ((everyone, GUESSES_IN_ALL), (own, GUESSES_PER_ADDRESS))
            if len(times) >= limit
        ]
        return max([0.0, *waits])


def _digest(key: str, message: str) -> str:
    return hmac.new(key.encode(), message.encode(), "sha256").hexdigest()


def _write_privately(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.unlink()  # Private from birth: a chmod would come too late for whoever has it open.
        draft.touch(_OWNER_ONLY, exist_ok=False)
        draft.write_text(text)


class Auth:
    """Used by coroutines alone, which share one thread, so it needs no lock."""

    def __init__(self, hub: HubApi) -> None:
        self._hub, self._data_dir = hub, hub.config.data_dir
        self._stored_password: str | None = None
        self.sessions, self.guesses = Sessions(self._data_dir), Guesses()
        # Browsers share cookies between ports, and a machine may run two monitors.
        self.cookie = f"prodisc-{hub.config.console.port}"
        self.password()  # Made at the start, so that the log can say where it is.

    def password(self) -> str:
        if chosen := self._hub.config.console_password:
            return chosen.get_secret_value()
        self._stored_password = self._stored_password or stored_password(self._data_dir)
        return self._stored_password


async def _auth(request: Request) -> Auth:
    is_foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    if request.method == "POST" and is_foreign:
        raise HTTPException(HTTPStatus.FORBIDDEN, "This form was sent from another site.")
    return cast(Auth, request.app.state.auth)


TheAuth = Annotated[Auth, Depends(_auth)]
Destination = Annotated[str, Query(alias="next")]


async def require_session(ctx: Context, auth: TheAuth) -> str:
    """The session's token. A form must also carry the token that its page was given."""
    request = ctx.request
    session = request.cookies.get(auth.cookie, "")
    if not auth.sessions.is_valid(session, auth.password(), time.time()):
        query = request.scope["query_string"].decode("latin-1")
        wanted = f"{ctx.path}?{query}" if query else ctx.path
        location = ctx.link("login", next=wanted if _OWN_PAGE.fullmatch(wanted) else "")
        raise HTTPException(HTTPStatus.SEE_OTHER, "Log in first.", {"Location": location})
    request.state.form_token = form_token(session)
    if request.method == "POST":
        given = str((await request.form()).get("token", ""))
        if not same_secret(given, request.state.form_token):
            reason = "Nothing was changed: that page was out of date. Reload it and try again."
            raise HTTPException(HTTPStatus.FORBIDDEN, reason)
    return session


@router.get("/login")
def login_page(ctx: Context, destination: Destination = "") -> Response:
    return ctx.page("login.html", destination=destination, problem=None)


@router.post("/login")
async def log_in(
    ctx: Context,
    auth: TheAuth,
    password: Annotated[str, Form()] = "",
    destination: Destination = "",
) -> Response:
    request, now = ctx.request, time.monotonic()
    source = request.client.host if request.client else ""
    if wait := math.ceil(auth.guesses.wait(source, now)):
        problem = f"Too many wrong passwords. Try again in {math.ceil(wait / 60)} min."
        status = HTTPStatus.TOO_MANY_REQUESTS
        refusal = ctx.page("login.html", status, destination=destination, problem=problem)
        refusal.headers["Retry-After"] = str(wait)
        return refusal
    # Pasting from a terminal brings spaces with it.
    if not same_secret(password.strip(), auth.password().strip()):
        auth.guesses.wrong(source, now)
        log.warning("console: wrong password from %r", source)
        return ctx.page(
            "login.html", HTTPStatus.FORBIDDEN, destination=destination, problem="Wrong password."
        )
    response = ctx.go_to(ctx.link(destination if _OWN_PAGE.fullmatch(destination) else ""))
    response.set_cookie(
        auth.cookie,
        auth.sessions.begin(auth.password(), time.time()),
        max_age=SESSION_SECONDS,
        path=None,  # The browser then picks the console's top, wherever a proxy has put that.
        secure=request.headers.get("Origin", "").startswith("https:"),
        httponly=True,
        samesite="lax",  # Not strict: the link in a message must open its alert.
    )
    return response


@router.post("/logout")
async def log_out(
    ctx: Context, auth: TheAuth, session: Annotated[str, Depends(require_session)]
) -> Response:
    auth.sessions.end(session, auth.password())
    return ctx.go_to(ctx.link("login"))
