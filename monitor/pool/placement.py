"""Which watcher gets which camera, judged by the load that the watchers measure."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import fmean

FIRST_COST = 0.05  # cores a camera, until one has been measured
FULL = 0.85  # A watcher over this load gives cameras away,
COMFORTABLE = 0.7  # until it is down to this one.
FULL_REPORTS = 2  # in a row, so that one busy moment moves nothing
WORTHWHILE = 0.8  # Past comfortable, a taker must stay under this share of the giver's load.
TOLERATED_DROPS = 0.02
SETTLE_SECONDS = 300.0  # A camera is moved for load at most this often: each move is a short gap.


@dataclass(eq=False)
class Job:
    """One camera's work."""

    camera: str
    labels: Mapping[str, str] = field(default_factory=dict)
    cost: float | None = None  # in cores, once measured
    scored: int = 0  # segments since its watcher's last report, like `dropped`
    dropped: int = 0
    moved_at: float = -math.inf


@dataclass(eq=False)
class Slot:
    """One watcher's capacity, and its jobs."""

    name: str
    cores: float
    labels: Mapping[str, str] | None = None  # With none it is no node, and takes any camera.
    jobs: dict[str, Job] = field(default_factory=dict)
    load: float = 0.0  # as last measured; 1 is all that it can do
    full_reports: int = 0

    def fits(self, job: Job) -> bool:
        return self.labels is None or job.labels.items() <= self.labels.items()

    def measure(self, busy_cores: float) -> None:
        """Dropped segments show what CPU time cannot: a full GPU, or a machine with other work."""
        active = [job for job in self.jobs.values() if job.scored or job.dropped]
        scored, dropped = sum(job.scored for job in active), sum(job.dropped for job in active)
        self.load = busy_cores / self.cores
        if dropped > TOLERATED_DROPS * scored:
            self.load = (scored + dropped) / max(scored, len(active))
        self.full_reports = self.full_reports + 1 if self.load > FULL else 0
        for job in active:
            job.cost = self.load * self.cores / len(active)
            job.scored = job.dropped = 0


class Plan:
    """The seats' expected loads, as jobs are handed out. It changes no seat itself."""

    def __init__(self, seats: Collection[Slot]) -> None:
        costs = [job.cost for seat in seats for job in seat.jobs.values() if job.cost]
        self._usual_cost = fmean(costs) if costs else FIRST_COST
        self._loads = {
            seat: sum(self._share(job, seat) for job in seat.jobs.values()) for seat in seats
        }

    def place(self, jobs: Collection[Job]) -> Iterator[tuple[Job, Slot]]:
        """Each job that fits somewhere. An overloaded watcher sees more than none."""
        for job in sorted(jobs, key=lambda job: (-len(job.labels), -(job.cost or 0))):
            if seat := self._best_seat(job):
                self._loads[seat] += self._share(job, seat)
                yield job, seat

    def relieve(self, giver: Slot, jobs: Collection[Job], now: float) -> Iterator[tuple[Job, Slot]]:
        """As few of these jobs as make a full seat comfortable, or as near it as others allow."""
        if giver.full_reports < FULL_REPORTS:
            return
        left = giver.load
        for job in jobs:
            if left <= COMFORTABLE:
                return
            if not job.cost or now - job.moved_at < SETTLE_SECONDS:
                continue
            taker, after = self._best_seat(job, giver), left - self._share(job, giver)
            if taker and self._load_with(job, taker) <= max(COMFORTABLE, WORTHWHILE * after):
                left, self._loads[taker] = after, self._load_with(job, taker)
                yield job, taker

    def _best_seat(self, job: Job, but: Slot | None = None) -> Slot | None:
        seats = (seat for seat in self._loads if seat is not but and seat.fits(job))
        return min(seats, key=lambda seat: self._load_with(job, seat), default=None)

    def _load_with(self, job: Job, seat: Slot) -> float:
        return self._loads[seat] + self._share(job, seat)

    def _share(self, job: Job, seat: Slot) -> float:
        return (job.cost or self._usual_cost) / seat.cores
