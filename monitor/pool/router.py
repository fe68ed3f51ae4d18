"""Routes commands to each camera's watcher, and rolls a model out to all watchers or none.

It has no threads and is handed a clock. It knows where cameras are, and nothing of their alerts.
"""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from monitor import messages
from monitor.pool.placement import Demand, PlacementPlan, Slot

GATHER_SECONDS = 15.0  # for the first nodes to be found, and then for their watchers to get ready

log = logging.getLogger(__name__)


@dataclass(eq=False)
class WatcherHandle:
    """The pool's end of one watcher, and of those that replace it."""

    slot: Slot
    command: Callable[[Sequence[messages.Command]], None]
    device: str | None = None  # instead of the camera file's
    is_ready: bool = False
    has_failed: bool = False  # since it was last ready
    has_refused: bool = False
    loading: deque[messages.LoadModel] = field(default_factory=deque)  # not yet answered

    def load(self, model: messages.LoadModel) -> None:
        self.loading.append(model)
        self.command([replace(model, device=self.device or model.device)])


class ModelRollout:
    """A new model is tried on one watcher, so that a bad one leaves all of them as they were."""

    def __init__(self, watchers: dict[str, WatcherHandle], deliver: messages.Send) -> None:
        self._watchers, self._deliver = watchers, deliver
        self._model: messages.LoadModel | None = None
        self._is_announced = False  # The hub has heard that the model runs.
        self._trial: tuple[WatcherHandle, messages.LoadModel] | None = None

    def load(self, model: messages.LoadModel) -> None:
        """The first model comes before any watcher."""
        ready = [each for each in self._watchers.values() if each.is_ready]
        if not self._model:
            self._model = model
        elif watcher := min(ready, key=lambda each: len(each.slot.demands), default=None):
            self._trial = watcher, model
            watcher.load(model)
        else:
            self._deliver(messages.Refused("no watcher is running to try the new model"))

    def started(self, watcher: WatcherHandle) -> None:
        assert self._model
        log.info("loading the model; the first start on a machine downloads CLIP (600 MB)")
        watcher.load(self._model)

    def loaded(self, watcher: WatcherHandle, ready: messages.Ready) -> None:
        model = watcher.loading.popleft()
        watcher.is_ready, watcher.has_failed = True, False
        if watcher.slot.name:
            log.info("watcher %s is ready on %s", watcher.slot.name, ready.device)
        if self._ends_trial(watcher, model):
            self._model = model
            for other in self._watchers.values():
                if other is not watcher and (other.is_ready or other.loading):
                    other.load(model)
        elif self._is_announced:
            return
        self._is_announced = True
        self._deliver(ready)

    def refused(self, watcher: WatcherHandle, refusal: messages.Refused) -> bool:
        """Whether the watcher may go on. One machine's fault is no reason to end the monitor."""
        if self._ends_trial(watcher, watcher.loading.popleft()):
            self._deliver(refusal)
            return True
        watcher.has_refused = True
        if not self._is_announced and all(each.has_refused for each in self._watchers.values()):
            self._deliver(refusal)
        else:
            log.error("watcher %s cannot load the model: %s", watcher.slot.name, refusal.reason)
        return False

    def lost(self, watcher: WatcherHandle) -> None:
        watcher.is_ready, watcher.has_failed = False, True
        watcher.loading.clear()
        if not watcher.slot.name:  # It was the only one, so the hub waits for the next `Ready`.
            self._is_announced = False
        if self._trial and self._ends_trial(watcher, self._trial[1]):
            self._deliver(messages.Refused("the watcher was lost while it loaded the new model"))

    def _ends_trial(self, watcher: WatcherHandle, model: messages.LoadModel) -> bool:
        if self._trial and self._trial[0] is watcher and self._trial[1] is model:
            self._trial = None
            return True
        return False


@dataclass
class _Route:
    demand: Demand
    owner: WatcherHandle | None = None
    added: messages.AddCamera | None = None  # held until the camera has an owner
    queued: list[messages.Command] = field(default_factory=list)  # to follow `added`
    is_new: bool = True
    is_reported_unplaced: bool = False


class Router:
    """Each camera has one owner at most, and of any other watcher only a last clip is heard."""

    def __init__(self, deliver: messages.Send, monotonic: Callable[[], float]) -> None:
        self.watchers: dict[str, WatcherHandle] = {}
        self.logins: messages.RefusedLogins | None = None
        self.is_stopping = False
        self._deliver, self._monotonic = deliver, monotonic
        self._rollout = ModelRollout(self.watchers, deliver)
        self._routes: dict[str, _Route] = {}
        self._started_at, self._first_ready_at = monotonic(), math.inf

    def ready_slots(self) -> list[Slot]:
        return [each.slot for each in self.watchers.values() if each.is_ready]

    def command(self, commands: Sequence[messages.Command]) -> None:
        for command in commands:
            if isinstance(command, messages.LoadModel):
                self._rollout.load(command)
            elif isinstance(command, messages.CameraCommand):
                if isinstance(command, messages.AddCamera):
                    self._routes.setdefault(command.camera, _Route(Demand(command.camera)))
                if route := self._routes.get(command.camera):
                    self._route(route, command)

    def hear(self, watcher: WatcherHandle, message: messages.Message) -> None:
        match message:
            case _ if isinstance(message, messages.CameraMessage):
                self._hear_camera(watcher, message)
            case messages.Started():
                if self.logins:
                    watcher.command([self.logins])
                self._rollout.started(watcher)
            case messages.Ready() if watcher.loading:
                self._first_ready_at = min(self._first_ready_at, self._monotonic())
                self._rollout.loaded(watcher, message)
                self.tick()
            case messages.Refused(_, None) if watcher.loading:
                if not self._rollout.refused(watcher, message):
                    self.lose(watcher)
                    watcher.command([messages.Stop()])  # Its successor tries again.
            case messages.Refused(_, str()) | messages.SecondLookState():
                self._deliver(message)
            case messages.Lost():
                self.lose(watcher, replace(message, watcher=watcher.slot.name))
            case messages.RefusedLogins():
                self.logins = message
                for other in set(self.watchers.values()) - {watcher}:
                    other.command([message])
            case messages.WatcherLoad(cores, alerting) if watcher.is_ready:
                watcher.slot.measure(cores)
                self._relieve(watcher.slot, alerting)

    def lose(self, watcher: WatcherHandle, lost: messages.Lost | None = None) -> None:
        self._rollout.lost(watcher)
        watcher.slot.load, watcher.slot.full_reports = 0.0, 0
        if lost:  # It goes first, since it decides which alerts the hub hands over.
            self._deliver(lost)
        for camera in list(watcher.slot.demands):
            self._unassign(self._routes[camera])

    def tick(self) -> None:
        """Call twice a second. Cameras are placed here, so that each batch is planned whole."""
        now = self._monotonic()
        waiting = [route for route in self._routes.values() if route.added]
        starting = [w.slot for w in self.watchers.values() if not (w.is_ready or w.has_failed)]
        is_gathering = starting and now - self._first_ready_at < GATHER_SECONDS
        if not waiting or is_gathering:
            return
        self._place(waiting)
        if now - self._started_at < GATHER_SECONDS:
            return
        for route in waiting:
            # A first start may spend long on downloading CLIP, and that is no outage.
            is_early = route.is_new and any(slot.fits(route.demand) for slot in starting)
            if not (route.owner or route.is_reported_unplaced or is_early):
                route.is_reported_unplaced = True
                if labels := route.demand.labels:
                    log.warning("camera %r needs a node with %s", route.demand.camera, labels)
                self._deliver(messages.Unplaced(route.demand.camera))

    def _route(self, route: _Route, command: messages.CameraCommand) -> None:
        if isinstance(command, messages.AddCamera | messages.ChangeLabels):
            route.demand.labels = command.node_labels
            if route.owner and not route.owner.slot.fits(route.demand):
                self._take_away(route)
                return
        match command:
            case messages.ChangeLabels():
                pass
            case messages.DropCamera(camera):
                del self._routes[camera]
                if route.owner:
                    del route.owner.slot.demands[camera]
                    route.owner.command([command])
            case _ if route.owner:
                route.owner.command([command])
            case messages.AddCamera():
                route.added, route.queued = command, []
            case messages.ChangeSettings(_, settings) if route.added:
                route.added = replace(route.added, settings=settings)
            case messages.FeedbackCommand() | messages.ForgetAlert():
                route.queued.append(command)

    def _hear_camera(self, watcher: WatcherHandle, message: messages.CameraMessage) -> None:
        route = self._routes.get(message.camera)
        if route and route.owner is watcher:
            if isinstance(message, messages.Scored):
                route.demand.scored += 1
            elif isinstance(message, messages.Losses):
                route.demand.dropped += message.dropped_segments
            self._deliver(message)
        elif isinstance(message, messages.Clip | messages.NoClip) or (
            not route and isinstance(message, messages.BaselineUpdate)  # of one just removed
        ):
            self._deliver(message)

    def _plan(self) -> PlacementPlan:
        return PlacementPlan([] if self.is_stopping else self.ready_slots())

    def _place(self, waiting: list[_Route]) -> None:
        placed: defaultdict[Slot, list[messages.Command]] = defaultdict(list)
        for demand, slot in self._plan().place([route.demand for route in waiting]):
            route = self._routes[demand.camera]
            assert route.added
            placed[slot] += [route.added, *route.queued]
            self._assign(route, slot)
        for slot, commands in placed.items():
            if slot.name:
                count = sum(isinstance(each, messages.AddCamera) for each in commands)
                log.info("watcher %s takes %d camera(s)", slot.name, count)
            self.watchers[slot.name].command(commands)

    def _relieve(self, slot: Slot, alerting: frozenset[str]) -> None:
        if not slot.full_reports:
            return
        calm = [demand for camera, demand in slot.demands.items() if camera not in alerting]
        if moves := list(self._plan().relieve(slot, calm, now := self._monotonic())):
            log.info("watcher %s is at %.0f%% load, and gives some up", slot.name, 100 * slot.load)
            slot.full_reports = 0
            for demand, taker in moves:
                demand.moved_at = now
                self._take_away(route := self._routes[demand.camera])
                self._assign(route, taker)  # The hub's fresh `AddCamera` goes straight there.

    def _assign(self, route: _Route, slot: Slot) -> None:
        route.owner, route.added, route.queued = self.watchers[slot.name], None, []
        route.is_new = route.is_reported_unplaced = False
        slot.demands[route.demand.camera] = route.demand

    def _take_away(self, route: _Route) -> None:
        assert route.owner
        route.owner.command([messages.DropCamera(route.demand.camera)])
        self._unassign(route)

    def _unassign(self, route: _Route) -> None:
        assert route.owner
        del route.owner.slot.demands[route.demand.camera]
        route.owner, route.demand.scored, route.demand.dropped = None, 0, 0
        self._deliver(messages.Unassigned(route.demand.camera))
