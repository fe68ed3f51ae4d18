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
class Demand:
    """What one camera needs of a watcher."""

    camera: str
    labels: Mapping[str, str] = field(default_factory=dict)
    cost: float | None = None  # in cores, once measured
    scored: int = 0  # segments since its watcher's last report, like `dropped`
    dropped: int = 0
    moved_at: float = -math.inf


@dataclass(eq=False)
class Slot:
    """One watcher's capacity, and the demands of its cameras."""

    name: str
    cores: float
    labels: Mapping[str, str] | None = None  # With none it is no node, and takes any camera.
    demands: dict[str, Demand] = field(default_factory=dict)
    load: float = 0.0  # as last measured; 1 is all that it can do
    full_reports: int = 0

    def fits(self, demand: Demand) -> bool:
        return self.labels is None or demand.labels.items() <= self.labels.items()

    def measure(self, busy_cores: float) -> None:
        """Dropped segments show what CPU time cannot: a full GPU, or a machine with other work."""
        active = [demand for demand in self.demands.values() if demand.scored or demand.dropped]
        scored = sum(demand.scored for demand in active)
        dropped = sum(demand.dropped for demand in active)
        self.load = busy_cores / self.cores
        if dropped > TOLERATED_DROPS * scored:
            self.load = (scored + dropped) / max(scored, len(active))
        self.full_reports = self.full_reports + 1 if self.load > FULL else 0
        for demand in active:
            demand.cost = self.load * self.cores / len(active)
            demand.scored = demand.dropped = 0


class PlacementPlan:
    """The slots' expected loads, as demands are handed out. It changes no slot itself."""

    def __init__(self, slots: Collection[Slot]) -> None:
        costs = [demand.cost for slot in slots for demand in slot.demands.values() if demand.cost]
        self._mean_cost = fmean(costs) if costs else FIRST_COST
        self._loads = {
            slot: sum(self._share(demand, slot) for demand in slot.demands.values())
            for slot in slots
        }

    def place(self, demands: Collection[Demand]) -> Iterator[tuple[Demand, Slot]]:
        """Each demand that fits somewhere. An overloaded watcher sees more than none."""
        for demand in sorted(demands, key=lambda each: (-len(each.labels), -(each.cost or 0))):
            if slot := self._best_slot(demand):
                self._loads[slot] += self._share(demand, slot)
                yield demand, slot

    def relieve(
        self, giver: Slot, demands: Collection[Demand], now: float
    ) -> Iterator[tuple[Demand, Slot]]:
        """The fewest moves that make a full slot comfortable, or as near it as others allow."""
        if giver.full_reports < FULL_REPORTS:
            return
        left = giver.load
        for demand in demands:
            if left <= COMFORTABLE:
                return
            if not demand.cost or now - demand.moved_at < SETTLE_SECONDS:
                continue
            taker, after = self._best_slot(demand, giver), left - self._share(demand, giver)
            if taker and self._load_with(demand, taker) <= max(COMFORTABLE, WORTHWHILE * after):
                left, self._loads[taker] = after, self._load_with(demand, taker)
                yield demand, taker

    def _best_slot(self, demand: Demand, but: Slot | None = None) -> Slot | None:
        slots = (slot for slot in self._loads if slot is not but and slot.fits(demand))
        return min(slots, key=lambda slot: self._load_with(demand, slot), default=None)

    def _load_with(self, demand: Demand, slot: Slot) -> float:
        return self._loads[slot] + self._share(demand, slot)

    def _share(self, demand: Demand, slot: Slot) -> float:
        return (demand.cost or self._mean_cost) / slot.cores
