"""A reload is all or nothing: new settings wait until the watcher has accepted their model."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from monitor.config import Config
from monitor.messages import LoadModel
from prodisc.errors import InputError

log = logging.getLogger(__name__)

FIXED_KEYS = ("listen", "console", "data_dir", "gpus", "watchers")
MAX_MODEL_BYTES = 256 * 2**20


@dataclass(frozen=True)
class ModelFile:
    """Two are equal if a watcher would score the same with them, whatever their names."""

    content: bytes = field(repr=False)
    device: str
    clip_weights: Path | None
    path: Path | None = field(compare=False)

    @classmethod
    def read(cls, config: Config) -> "ModelFile":
        return cls(_content(config.model), config.device, config.clip_weights, config.model)

    def command(self) -> LoadModel:
        return LoadModel(self.path, self.device, self.clip_weights, self.content)


def _content(path: Path | None) -> bytes:
    try:
        if path and path.stat().st_size > MAX_MODEL_BYTES:
            raise InputError(f"{path}: larger than a model can be ({MAX_MODEL_BYTES >> 20} MB)")
        return (path or files("prodisc") / "starter.safetensors").read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


class Reloader:
    def __init__(
        self, config: Config, load: Callable[[LoadModel], None], apply: Callable[[Config], None]
    ) -> None:
        self._load, self._apply = load, apply
        self._fixed = {key: getattr(config, key) for key in FIXED_KEYS}
        self.running = ModelFile.read(config)
        self.has_failed = False
        self._is_watcher_ready = False
        self._loading: tuple[Config, ModelFile] | None = None
        self._requested: Config | None = None

    def request(self, config: Config) -> None:
        self._requested = config
        self._advance()
        if self._requested:
            log.info("the reload waits until the watcher has loaded its model")

    def refuse(self, reason: object) -> None:
        self.has_failed = True
        log.error("reload refused, the old settings go on: %s", reason)

    def model_ready(self) -> None:
        self._is_watcher_ready = True
        if loading := self._loading:
            self._loading = None
            self._finish(*loading)
        self._advance()

    def model_failed(self, reason: str) -> bool:
        """Whether it was a reload's model."""
        if not self._loading:
            return False
        self._loading = None
        self.refuse(reason)
        self._advance()
        return True

    def watcher_lost(self) -> None:
        self._is_watcher_ready = False
        self.model_failed("the watcher was lost while it loaded the new model")

    def _advance(self) -> None:
        if not (config := self._requested) or self._loading or not self._is_watcher_ready:
            return
        self._requested = None
        if changed := [key for key, old in self._fixed.items() if getattr(config, key) != old]:
            self.refuse(f"a change of `{changed[0]}` needs a restart")
            return
        try:
            model = ModelFile.read(config)
        except InputError as error:
            self.refuse(error)
            return
        if model == self.running:
            self._finish(config, model)
        else:
            self._loading = config, model
            self._load(model.command())

    def _finish(self, config: Config, model: ModelFile) -> None:
        self.running, self.has_failed = model, False
        self._apply(config)
        log.info("reloaded: %d camera(s), %d receiver(s)", len(config.cameras), len(config.notify))
