"""A reload is all or nothing: new settings wait until the watcher has accepted their model."""

import logging
from collections.abc import Callable
from importlib.resources import files

from monitor.config import Config
from monitor.messages import LoadModel
from prodisc.errors import InputError

log = logging.getLogger(__name__)

FIXED_KEYS = ("listen", "console", "data_dir", "gpus", "watchers")
MAX_MODEL_BYTES = 256 * 2**20


def read_model(config: Config) -> LoadModel:
    """Two results are equal if a watcher would score the same with them, whatever their names."""
    path = config.model
    try:
        if path and path.stat().st_size > MAX_MODEL_BYTES:
            raise InputError(f"{path}: larger than a model can be ({MAX_MODEL_BYTES >> 20} MB)")
        content = (path or files("prodisc") / "starter.safetensors").read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    return LoadModel(path, config.device, config.clip_weights, content, config.second_look_weights)


class Reloader:
    def __init__(
        self, config: Config, load: Callable[[LoadModel], None], apply: Callable[[Config], None]
    ) -> None:
        self._load, self._apply = load, apply
        self._fixed = {key: getattr(config, key) for key in FIXED_KEYS}
        self.running = read_model(config)
        self.has_failed = False
        self._is_watcher_ready = False
        self._loading: tuple[Config, LoadModel] | None = None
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
            model = read_model(config)
        except InputError as error:
            self.refuse(error)
            return
        if model == self.running:
            self._finish(config, model)
        else:
            self._loading = config, model
            self._load(model)

    def _finish(self, config: Config, model: LoadModel) -> None:
        self.running, self.has_failed = model, False
        self._apply(config)
        log.info("reloaded: %d camera(s), %d receiver(s)", len(config.cameras), len(config.notify))
