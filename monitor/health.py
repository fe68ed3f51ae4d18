"""A camera's health: a state machine that is handed the time."""

from collections import deque
from enum import StrEnum

# Two read timeouts, so that a stall shows at the same time whether or not the read returns.
# A busy watcher takes a few more seconds to say so, and people must know within ten.
STALL_SECONDS = 6.0
# Damage that keeps coming back is a fault once it has cost half of this long.
DAMAGE_WINDOW_SECONDS = 60.0


class Status(StrEnum):
    CONNECTING = "connecting"
    WAITING = "waiting for a keyframe"
    WATCHING = "watching"
    UNREACHABLE = "unreachable"
    LOGIN_REFUSED = "login refused"
    UNTRUSTED = "certificate refused"
    NO_STREAM = "no such stream"
    TURNED_AWAY = "turned away"
    UNREADABLE = "unreadable"
    TOO_LARGE = "picture too large"
    DISCONNECTED = "disconnected"
    STALLED = "stalled"
    DAMAGED = "damaged"
    FROZEN = "frozen"
    COVERED = "covered"
    OVERLOADED = "overloaded"
    QUARANTINED = "set aside"
    REFUSED = "settings refused"
    NO_WATCHER = "no watcher"

    @property
    def is_offline(self) -> bool:
        return self not in (Status.CONNECTING, Status.WAITING, Status.WATCHING)

    @property
    def advice(self) -> str:
        """What an operator can do about it, or nothing."""
        return _ADVICE.get(self, "")


_ADVICE = {
    Status.WAITING: "if none comes, shorten its keyframe interval or turn its smart codec off",
    Status.UNREACHABLE: "check its address, its power and the network",
    Status.LOGIN_REFUSED: "check its username and password",
    Status.UNTRUSTED: "give its certificate as `tls_ca`, or else set `tls_verify: false`",
    Status.NO_STREAM: "check the path in its url",
    Status.TURNED_AWAY: "it answers with an error; it may have all the viewers that it can serve",
    Status.UNREADABLE: "set it to H.264, H.265 or MJPEG; if it is a file, check that it plays",
    Status.TOO_LARGE: "the limit is 8192 x 8192 pixels; use its substream",
    Status.DISCONNECTED: "it closed the connection; check its url, and whether it is restarting",
    Status.STALLED: "it is connected but sends no video; check the network, or restart it",
    Status.DAMAGED: "its frames arrive broken; check the network and the camera",
    Status.FROZEN: "it repeats one picture; restart it, or the recorder in front of it",
    Status.COVERED: "its picture is blank; check its lens and its night light",
    Status.OVERLOADED: "this machine cannot decode it in time; use its substream",
    Status.QUARANTINED: "its stream keeps crashing the decoder; try another codec or its substream",
    Status.REFUSED: "correct what the log names, and reload",
    Status.NO_WATCHER: "its watcher is being replaced, or no node can take it; the log says why",
}


class CameraHealth:
    """Told what the camera's threads see; asked for the status by another, so a hang shows too."""

    def __init__(self) -> None:
        self._status = Status.CONNECTING
        self._trouble: Status | None = None  # why packets are giving no segments
        self._last_packet = self._last_segment = 0.0
        self._damage: deque[tuple[float, float]] = deque()  # when each spell ended, and its length

    def connected(self, now: float) -> None:
        self._last_packet = self._last_segment = now
        self._status, self._trouble = Status.WAITING, None

    def packet(self, now: float) -> None:
        self._last_packet = now

    def segment(self, now: float) -> None:
        if self._trouble is Status.DAMAGED:
            # A long spell was reported as it happened, and must not delay the recovery.
            self._damage.append((now, min(now - self._last_segment, STALL_SECONDS)))
        self._last_packet = self._last_segment = now
        self._status = Status.DAMAGED if self._is_mostly_damaged(now) else Status.WATCHING
        self._trouble = None

    def skipping(self, cause: Status) -> None:
        """What arrives is not fit to score. A short while of that is no fault."""
        self._trouble = cause

    def failed(self, cause: Status) -> None:
        self._status = cause

    def status(self, now: float) -> Status:
        if self._status not in (Status.WAITING, Status.WATCHING):
            return self._status
        if now - self._last_packet >= STALL_SECONDS:
            return Status.STALLED
        if now - self._last_segment >= STALL_SECONDS:
            return self._trouble or Status.WAITING
        return self._status

    def _is_mostly_damaged(self, now: float) -> bool:
        while self._damage and now - self._damage[0][0] > DAMAGE_WINDOW_SECONDS:
            self._damage.popleft()
        is_recent = bool(self._damage) and now - self._damage[-1][0] < STALL_SECONDS
        return is_recent and sum(lost for _, lost in self._damage) > DAMAGE_WINDOW_SECONDS / 2
