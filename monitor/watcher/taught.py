"""Which false alarms a camera has been taught. The list is saved inside its baseline."""

from prodisc.checksums import is_intact, seal_tensors, tensor_metadata
from prodisc.detector.baseline import suppression_origins
from prodisc.detector.model import Model
from prodisc.detector.scoring import Scorer

MAX_IDS = 256


class TaughtAlerts:
    """The suppressions cannot tell: an alert may add none, and old ones make room."""

    def __init__(self, model: Model, scorer: Scorer, saved: bytes | None) -> None:
        """`scorer` has just started from `saved`. If it refused that, it was taught nothing."""
        self._model, self._scorer = model, scorer
        try:
            notes = tensor_metadata(saved) if saved and is_intact(saved) else {}
        except ValueError:
            notes = {}
        is_kept = notes.get("taught_to") == self._describe(scorer.saved_baseline())
        self.ids = notes["taught"].split() if is_kept else []  # oldest first

    def add(self, id: str) -> None:
        if id not in self.ids:
            self.ids = [*self.ids, id][-MAX_IDS:]

    def remove(self, id: str) -> bool:
        """Later ones may have relied on its suppressions, so they go too. Says if any did."""
        if id not in self.ids:
            return False
        self.ids, was_last = self.ids[: self.ids.index(id)], self.ids[-1] == id
        return not was_last

    def saved_baseline(self) -> bytes:
        data = self._scorer.saved_baseline()
        return seal_tensors(data, taught=" ".join(self.ids), taught_to=self._describe(data))

    def _describe(self, baseline: bytes) -> str:
        return f"{self._model.fingerprint} {sum(suppression_origins(baseline))}"
