"""Makes many watchers look like one to the hub. It has no threads, and is handed a clock."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from monitor import messages
from monitor.health import Status
from monitor.hub.hub import Clock
from monitor.pool.handover import Handover
from monitor.pool.members import Member, Members
from monitor.pool.placement import Job, Plan, Slot

START_SECONDS = 15.0  # for the first nodes to be found, and then for their watchers to gather

log = logging.getLogger(__name__)


@dataclass
class _Camera:
    added: messages.AddCamera  # kept up to date, for its next watcher
    job: Job
    owner: Member | None = None
    handover: Handover = field(default_factory=Handover)
    lessons: list[messages.FeedbackCommand] = field(
        default_factory=list
    )  # not yet in `added.learnt`
    was_refused: bool = False
    is_new: bool = True
    is_told_blind: bool = False


class Router:
    """Each camera has one owner at most, and of any other watcher only a last clip is heard."""

    def __init__(self, deliver: messages.Send, clock: Clock) -> None:
        self.members = Members(deliver)
        self.is_stopping = False
        self._deliver, self._clock = deliver, clock
        self._cameras: dict[str, _Camera] = {}
        self._started_at, self._first_ready_at = clock.monotonic(), math.inf

    def command(self, commands: Sequence[messages.Command]) -> None:
        for command in commands:
            match command:
                case messages.LoadModel():
                    self.members.load(command)
                case messages.AddCamera():
                    self._add(command)
                case _ if isinstance(command, messages.CameraCommand):
                    self._pass_on(command)

    def hear(self, member: Member, message: messages.Message) -> None:
        match message:
            case _ if isinstance(message, messages.CameraMessage):
                self._hear_camera(member, message)
            case messages.Started():
                self.members.started(member)
            case messages.Ready() if member.loading:
                self._first_ready_at = min(self._first_ready_at, self._clock.monotonic())
                self.members.loaded(member, message)
            case messages.Refused(_, None) if member.loading:
                if not self.members.refused(member, message):
                    self.lose(member)
                    member.command([messages.Stop()])  # Its successor tries again.
            case messages.Refused(_, str()):
                self._deliver(message)
            case messages.Lost(reason):
                self._deliver(messages.Lost(reason, member.seat.name))
                self.lose(member)
            case messages.RefusedLogins():
                for other in self.members.values():
                    if other is not member:
                        other.command([message])
            case messages.Load(cores) if member.is_ready:
                member.seat.measure(cores)
                self._relieve(member)

    def lose(self, member: Member) -> None:
        self.members.lost(member)
        for name in list(member.seat.jobs):
            self._release(self._cameras[name])

    def tick(self) -> None:
        """Call twice a second. Cameras are placed here, so that each batch is planned whole."""
        now, wall = self._clock.monotonic(), self._clock.time()
        for camera in self._cameras.values():
            for message in camera.handover.tick(now, wall):
                self._deliver(message)
        waiting = [camera for camera in self._cameras.values() if not camera.owner]
        is_gathering = now - self._first_ready_at < START_SECONDS and self._starting()
        if waiting and not is_gathering:
            self._assign(self._plan().place([camera.job for camera in waiting]))
            if now - self._started_at >= START_SECONDS:
                self._tell_blind(each for each in waiting if not (each.owner or each.is_told_blind))

    def _add(self, added: messages.AddCamera) -> None:
        job = Job(added.camera, added.node_labels)
        camera = self._cameras.setdefault(added.camera, _Camera(added, job))
        former, camera.added, camera.job.labels = camera.added, added, added.node_labels
        was_refused, camera.was_refused = camera.was_refused, False
        if not (owner := camera.owner):
            return
        if not owner.seat.fits(job):
            self._take_away(camera)
        elif was_refused or former.source != added.source:
            owner.command([added])
        else:
            owner.command([messages.ChangeSettings(added.camera, added.settings)])

    def _pass_on(self, command: messages.CameraCommand) -> None:
        if not (camera := self._cameras.get(command.camera)):
            return
        match command:
            case messages.DropCamera():
                self._take_away(self._cameras.pop(command.camera))
            case messages.ChangeSettings(_, settings):
                camera.added = replace(camera.added, settings=settings)
            case messages.FalseAlarm() | messages.Retract():
                command = camera.handover.for_watcher(command)
                camera.lessons.append(command)
        if camera.owner:
            camera.owner.command([command])

    def _hear_camera(self, member: Member, message: messages.CameraMessage) -> None:
        if not (camera := self._cameras.get(message.camera)):
            if isinstance(message, messages.BaselineUpdate | messages.Clip):  # of one just removed
                self._deliver(message)
            return
        if camera.owner is not member and not isinstance(message, messages.Clip):
            return
        match message:
            case messages.Scored():
                camera.job.scored += 1
            case messages.Losses():
                camera.job.dropped += message.dropped_segments
            case messages.BaselineUpdate(_, data):
                camera.added = replace(camera.added, learnt=data)
                del camera.lessons[:1]
            case messages.SettingsKept(_, settings):
                camera.added = replace(camera.added, settings=settings or camera.added.settings)
                camera.was_refused = True
        for each in camera.handover.for_hub(message, self._clock.monotonic(), self._clock.time()):
            self._deliver(each)

    def _relieve(self, member: Member) -> None:
        seat, now = member.seat, self._clock.monotonic()
        if not seat.full_reports:
            return
        calm = [job for name, job in seat.jobs.items() if not self._cameras[name].handover.is_open]
        if moves := list(self._plan().relieve(seat, calm, now)):
            log.info("watcher %s is at %.0f%% load, and gives some up", seat.name, 100 * seat.load)
            seat.full_reports = 0
            for job, _ in moves:
                job.moved_at = now
                self._take_away(self._cameras[job.camera])
            self._assign(moves)

    def _starting(self) -> list[Slot]:
        return [
            each.seat for each in self.members.values() if not (each.is_ready or each.has_failed)
        ]

    def _plan(self) -> Plan:
        return Plan([] if self.is_stopping else [member.seat for member in self.members.ready()])

    def _assign(self, choices: Iterable[tuple[Job, Slot]]) -> None:
        commands: defaultdict[Member, list[messages.Command]] = defaultdict(list)
        counts: Counter[str] = Counter()
        for job, seat in choices:
            camera = self._cameras[job.camera]
            camera.owner, seat.jobs[job.camera] = self.members[seat.name], job
            commands[camera.owner] += [camera.added, *camera.lessons]
            camera.is_new = camera.is_told_blind = False
            counts[seat.name] += 1
        for member, batch in commands.items():
            log.info("watcher %s takes %d camera(s)", member.seat.name, counts[member.seat.name])
            member.command(batch)

    def _tell_blind(self, cameras: Iterable[_Camera]) -> None:
        """A first start may spend long on downloading CLIP, and that is no outage."""
        starting = self._starting()
        for camera in cameras:
            if not (camera.is_new and any(seat.fits(camera.job) for seat in starting)):
                camera.is_told_blind = True
                if labels := camera.job.labels:
                    log.warning("camera %r needs a node with %s", camera.job.camera, labels)
                self._deliver(messages.Health(camera.job.camera, Status.NO_WATCHER))

    def _take_away(self, camera: _Camera) -> None:
        if camera.owner:
            camera.owner.command([messages.DropCamera(camera.job.camera)])
            self._release(camera)

    def _release(self, camera: _Camera) -> None:
        assert camera.owner
        del camera.owner.seat.jobs[camera.job.camera]
        camera.owner, camera.job.scored, camera.job.dropped = None, 0, 0
        camera.handover.moved(self._clock.monotonic())
