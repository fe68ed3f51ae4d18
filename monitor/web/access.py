"""Who may come in: the password, the sessions, and a brake on guessing. All are handed the time."""

import hmac
import logging
import secrets
from collections import deque
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from monitor.config.schema import MIN_CONSOLE_PASSWORD
from prodisc.errors import InputError
from prodisc.files import replacing

log = logging.getLogger(__name__)

SESSION_SECONDS = 30 * 24 * 3600
MAX_SESSIONS = 1000
GUESS_SECONDS = 600
GUESSES_PER_ADDRESS = 10
GUESSES_IN_ALL = 100
_OWNER_ONLY = 0o600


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
