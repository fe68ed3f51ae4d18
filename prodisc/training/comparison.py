"""A retrained model beside the running one, in plain words."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from prodisc.detector.hysteresis import logit, sigmoid
from prodisc.training.wording import FEW_EXAMPLES, ROUGH, lay_out, share
from prodisc.verdicts import Verdict

Alerting = Mapping[Verdict, tuple[int, int]]  # how many reach the level, of how many

_NAMES: dict[Verdict, str] = {
    "real": "real events that raise an alert",
    "missed": "missed events that raise an alert",
    "false": "false alarms that are raised again",
    "calm": "calm samples that raise an alert",
}


def count_alerting(margins: Iterable[tuple[Verdict, float]]) -> Alerting:
    """From each stretch's verdict, and its highest logit less the level's."""
    counts: dict[Verdict, tuple[int, int]] = {}
    for verdict, margin in margins:
        alerting, total = counts.get(verdict, (0, 0))
        counts[verdict] = alerting + (margin >= 0), total + 1
    return counts


@dataclass(frozen=True)
class Comparison:
    new: Alerting
    running: Alerting
    level: float
    easing: float  # the logits by which the new model is less alert to everything

    @property
    def is_better(self) -> bool:
        """It catches more or cries wolf less, and is behind in neither."""
        gain = {name: self.new[name][0] - self.running[name][0] for name in self.new}
        caught = gain.get("real", 0) + gain.get("missed", 0)
        spared = -gain.get("false", 0) - gain.get("calm", 0)
        return min(caught, spared) >= 0 and caught + spared > 0

    def describe(self) -> str:
        method = (
            "What to expect, from the verdicts and calm samples that are new to the running model. "
            "Each was judged at its camera's level, by a model trained without its group."
        )
        columns = {
            title: {name: share(*counts[key]) for key, name in _NAMES.items() if key in counts}
            for title, counts in (("new model", self.new), ("running model", self.running))
        }
        return lay_out(method, columns, self._remarks())

    def _remarks(self) -> Iterator[str]:
        if self.is_better:
            yield (
                "On these the new model is better than the running model. To use it, name it "
                "under model: in the camera file, and reload the monitor."
            )
        else:
            yield (
                "On these the new model is no better than the running model. Keep the running "
                "model, and train again when there are more verdicts."
            )
        if not self.new.keys() & {"real", "missed"}:
            yield (
                "No verdict confirms an event, so what the new model catches is not measured. "
                "Stage one, or wait for one, and mark it as real."
            )
        if sum(total for key, (_, total) in self.new.items() if key != "calm") < FEW_EXAMPLES:
            yield ROUGH
        level = f"The level stays at {self.level:.3g}, and each camera keeps its own threshold."
        if self.easing:
            level += (
                " The confirmed events had room to spare, so the new model is less alert to all "
                f"events, as if the level were {sigmoid(logit(self.level) + self.easing):.3g}."
            )
        yield level
