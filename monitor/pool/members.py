"""The watchers of a pool, and the one model that they must all run."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from monitor import messages
from monitor.pool.placement import Slot

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Member:
    seat: Slot
    command: Callable[[Sequence[messages.Command]], None]
    device: str | None = None  # instead of the camera file's
    is_ready: bool = False
    has_failed: bool = False  # since it was last ready
    has_refused: bool = False
    loading: deque[messages.LoadModel] = field(default_factory=deque)  # not yet answered

    def load(self, model: messages.LoadModel) -> None:
        self.loading.append(model)
        self.command([replace(model, device=self.device or model.device)])


class Members(dict[str, Member]):
    """A new model is tried on one watcher, so that a bad one leaves all of them as they were."""

    def __init__(self, deliver: messages.Send) -> None:
        super().__init__()
        self._deliver = deliver
        self._model: messages.LoadModel | None = None
        self._is_proven = False
        self._trial: tuple[Member, messages.LoadModel] | None = None

    def ready(self) -> list[Member]:
        return [member for member in self.values() if member.is_ready]

    def load(self, model: messages.LoadModel) -> None:
        """The first comes before any member."""
        if not self._model:
            self._model = model
        elif member := min(self.ready(), key=lambda each: len(each.seat.jobs), default=None):
            self._trial = member, model
            member.load(model)
        else:
            self._deliver(messages.Refused("no watcher is running to try the new model"))

    def started(self, member: Member) -> None:
        assert self._model
        member.load(self._model)

    def loaded(self, member: Member, ready: messages.Ready) -> None:
        model = member.loading.popleft()
        member.is_ready, member.has_failed = True, False
        log.info("watcher %s is ready on %s", member.seat.name, ready.device)
        if self._ends_trial(member, model):
            self._model = model
            for other in self.values():
                if other is not member and (other.is_ready or other.loading):
                    other.load(model)
        elif self._is_proven:
            return
        self._is_proven = True
        self._deliver(ready)

    def refused(self, member: Member, refusal: messages.Refused) -> bool:
        """Whether it may go on. One machine's fault is no reason to end the monitor."""
        if self._ends_trial(member, member.loading.popleft()):
            self._deliver(refusal)
            return True
        member.has_refused = True
        if not self._is_proven and all(each.has_refused for each in self.values()):
            self._deliver(refusal)
        else:
            log.error("watcher %s cannot load the model: %s", member.seat.name, refusal.reason)
        return False

    def lost(self, member: Member) -> None:
        member.is_ready, member.has_failed = False, True
        member.seat.load, member.seat.full_reports = 0.0, 0
        member.loading.clear()
        if self._trial and self._ends_trial(member, self._trial[1]):
            self._deliver(messages.Refused("the watcher was lost while it loaded the new model"))

    def _ends_trial(self, member: Member, model: messages.LoadModel) -> bool:
        if self._trial and self._trial[0] is member and self._trial[1] is model:
            self._trial = None
            return True
        return False
