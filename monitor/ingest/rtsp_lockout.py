"""Paces connections to cameras, so that a wrong password cannot lock a recorder's account."""

import hashlib
import json
import re
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from urllib.parse import urlsplit

FORMAT_VERSION = 1
REFUSED_SECONDS = (300.0, 1800.0)  # The wait doubles from the first to the second.
TRIAL_SECONDS = 3.0  # A channel that is silent for this long loses its turn.
# Lets another channel try first: the login may be right, and barred from this one alone.
_SAME_STREAM_SECONDS = 10.0
_FORGET_SECONDS = 86_400.0
_LOGIN_IN_PATH = re.compile(r"(?:user|pass|pwd)[a-z]*=[^&/]*", re.IGNORECASE)


class Permission(Enum):
    PROVEN = auto()  # The login works on another connection, or there is none.
    TRIAL = auto()
    WAIT = auto()
    REFUSED = auto()


class CameraLogin:
    """One camera's. Cameras with the same host, username and password share an account."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        userinfo, _, self.host = parts.netloc.rpartition("@")
        secret = userinfo + "".join(_LOGIN_IN_PATH.findall(f"{parts.path}&{parts.query}"))
        self.account = (self.host, secret) if secret else None
        self._url = url

    @cached_property
    def keys(self) -> tuple[str, str]:
        """Names for the account and the stream that may be stored: slow to make, and short."""
        account = (self.account or (self.host, self._url))[1]
        salt = hashlib.scrypt(account.encode(), salt=self.host.encode(), n=2**14, r=8, p=1)
        stream = hashlib.sha256(salt + self._url.encode()).digest()
        return salt[:3].hex(), stream[:3].hex()


@dataclass
class _Refusal:
    wait: float
    until: float


class LockoutGuard:
    """A state machine that is handed the monotonic time. Any thread may call it."""

    def __init__(self) -> None:
        self.has_news = False
        self._lock = threading.Lock()
        self._open: Counter[tuple[str, str] | None] = Counter()
        self._queues: dict[tuple[str, str], list[CameraLogin]] = {}
        self._trials: dict[tuple[str, str], tuple[CameraLogin, float]] = {}
        self._refusals: dict[str, dict[str, _Refusal]] = {}  # by host, then key

    def ask(self, login: CameraLogin, now: float) -> Permission:
        """Ask again until it is PROVEN or TRIAL, and call `leave` when that attempt is over."""
        with self._lock:
            account = login.account
            is_proven = account is None or self._open[account] > 0
            if refusals := self._refusals.get(login.host):
                keys = login.keys[1:] if is_proven else login.keys
                if any(now < refusals[key].until for key in keys if key in refusals):
                    self._leave(login)
                    return Permission.REFUSED
            if account is None or is_proven:
                return Permission.PROVEN
            queue = self._queues.setdefault(account, [])
            if login not in queue:
                queue.append(login)
            trial = self._trials.get(account)
            if queue[0] is not login or (trial and now < trial[1]):
                return Permission.WAIT
            self._trials[account] = (queue.pop(0), now + TRIAL_SECONDS)
            return Permission.TRIAL

    def leave(self, login: CameraLogin) -> None:
        with self._lock:
            self._leave(login)

    def opened(self, login: CameraLogin) -> None:
        with self._lock:
            self._open[login.account] += 1
            if refusals := self._refusals.get(login.host):
                for key in refusals.keys() & login.keys:
                    del refusals[key]
                    self.has_news = True

    def closed(self, login: CameraLogin) -> None:
        """With no connection left open, the password may have changed, so it is on trial again."""
        with self._lock:
            self._open[login.account] -= 1

    def refused(self, login: CameraLogin, now: float) -> None:
        account, stream = login.keys
        shortest, longest = REFUSED_SECONDS
        with self._lock:
            refusals = self._refusals.setdefault(login.host, {})
            extras = {account: 0.0, stream: _SAME_STREAM_SECONDS}
            if self._open[login.account]:  # It works elsewhere, so this channel alone is barred.
                del extras[account]
            for key, extra in extras.items():
                wait = min(2 * refusals[key].wait, longest) if key in refusals else shortest
                refusals[key] = _Refusal(wait, now + wait + extra)
            self.has_news = True

    def save(self, now: float, unix_now: float) -> bytes:
        with self._lock:
            self.has_news = False
            refusals = [
                [host, key, refusal.wait, refusal.until - now + unix_now]
                for host, by_key in self._refusals.items()
                for key, refusal in by_key.items()
                if now - refusal.until < _FORGET_SECONDS
            ]
        return json.dumps({"format_version": FORMAT_VERSION, "refusals": refusals}).encode()

    def restore(self, data: bytes, now: float, unix_now: float) -> None:
        """Data that cannot be read is passed over, which costs each account one early try."""
        with self._lock, suppress(ValueError, KeyError, TypeError):
            saved = json.loads(data)
            if saved["format_version"] == FORMAT_VERSION:
                for host, key, wait, until in saved["refusals"]:
                    # Bounded, in case the wall clock has stepped back since.
                    left = min(until - unix_now, wait + _SAME_STREAM_SECONDS)
                    self._refusals.setdefault(host, {})[key] = _Refusal(wait, now + left)

    def _leave(self, login: CameraLogin) -> None:
        if account := login.account:
            if login in self._queues.get(account, []):
                self._queues[account].remove(login)
            if account in self._trials and self._trials[account][0] is login:
                del self._trials[account]
