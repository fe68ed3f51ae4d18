"""The real hub and router, with made-up watchers and a clock that the test moves."""

from collections import deque
from uuid import uuid4

from monitor import messages
from monitor.config import load_config
from monitor.health import Status
from monitor.hub.hub import Hub
from monitor.pool.placement import Slot
from monitor.pool.router import Router, WatcherHandle
from monitor.store import Kind
from tests.hub.driving import FRIDAY, JPEG, Clock, timed_features
from tests.service.rig import write_config


class Watcher:
    """Answers as a real one does. It refuses a model whose content is in `bad_models`."""

    def __init__(self, site, name, cores, labels):
        self.site, self.cameras, self.heard = site, {}, []
        self.handed, self.alerting = {}, set()  # ids handed over, by camera; cameras with an alert
        self.model, self.bad_models, self.is_slow = None, {b"bad"}, False
        self.handle = WatcherHandle(Slot(name, cores, labels), self._obey)

    def say(self, message):
        self.site.mail.append(lambda: self.site.router.hear(self.handle, message))

    def open(self, camera):
        """It sees an event. Returns the alert's id."""
        id, at = str(uuid4()), self.site.clock.wall
        self.alerting.add(camera)
        if self.handed.get(camera):
            self.say(messages.AlertResumed(camera, id := self.handed[camera].pop()))
        else:
            self.say(
                messages.AlertOpened(
                    camera, id, at, 0.9, 0.7, "a fire", None, JPEG, timed_features(at)
                )
            )
        self.site.settle()
        return id

    def end(self, camera, id):
        self.alerting.discard(camera)
        self.handed[camera].clear()
        self.say(messages.AlertEnded(camera, id, self.site.clock.wall, "calm", None))
        self.site.settle()

    def die(self):
        self.cameras = {}
        self.say(messages.Lost("died"))
        self.site.settle()

    def score(self, with_load):
        """For one second, as far as its cores go."""
        needed = self.site.cost * len(self.cameras)
        is_short = needed > self.handle.slot.cores
        for name in self.cameras:
            self.say(messages.Scored(name, 0.01, 0.1))
            if is_short and with_load:
                dropped = round(10 * (needed / self.handle.slot.cores - 1))
                self.say(messages.Losses(name, dropped_segments=dropped))
        if with_load:
            self.say(
                messages.WatcherLoad(min(needed, self.handle.slot.cores), frozenset(self.alerting))
            )

    def _obey(self, commands):
        self.heard += commands
        for command in commands:
            match command:
                case messages.LoadModel() if self.is_slow:
                    pass
                case messages.LoadModel(content=content) if content in self.bad_models:
                    self.say(messages.Refused("not a model"))
                case messages.LoadModel(content=content):
                    self.model = content
                    self.say(messages.Ready(0.7, str(len(content)), "cpu"))
                case messages.AddCamera(name):
                    self.cameras[name], self.handed[name] = command, list(command.open_alerts)
                    self.site.connections.append(name)
                    self.say(messages.Health(name, Status.WATCHING))
                case messages.FalseAlarm(name, id) | messages.ForgetAlert(name, id):
                    self.handed[name] = [each for each in self.handed[name] if each != id]
                case messages.DropCamera(name):
                    del self.cameras[name]


class Site:
    def __init__(self, folder, **config):
        self.folder, self._keys, self.clock = folder, config, Clock(FRIDAY)
        self.mail, self.watchers, self.connections = deque(), {}, []
        self.cost = 0.05
        self.router = Router(self._to_hub, self.clock.monotonic)
        self.hub = Hub(self._config(), self.router.command, self.clock)
        self.hub.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hub.close()

    def join(self, name, cores=1, **labels):
        watcher = self.watchers[name] = Watcher(self, name, cores, labels)
        self.router.watchers[name] = watcher.handle
        watcher.say(messages.Started())
        return watcher

    def settle(self):
        while self.mail:
            self.mail.popleft()()

    def wait(self, seconds):
        for _ in range(seconds):
            self.settle()
            self.clock.now += 1
            self.clock.wall += 1
            self.router.tick()
            for watcher in self.watchers.values():
                watcher.score(with_load=self.clock.now % 10 == 0)
            self.settle()
            self.hub.tick()

    def reload(self, **changes):
        """The cameras that connect because of it."""
        self.connections.clear()
        self.hub.reload(self._config(**changes))
        self.wait(1)
        return sorted(self.connections)

    def counts(self):
        return [len(watcher.cameras) for watcher in self.watchers.values()]

    def owner(self, camera):
        [owner] = [watcher for watcher in self.watchers.values() if camera in watcher.cameras]
        return owner

    def alerts(self, kind=Kind.ANOMALY):
        self.hub.store.flush()
        return self.hub.store.alerts.find(kind=kind)[::-1]

    def _to_hub(self, message):
        self.mail.append(lambda: self.hub.handle(message))

    def _config(self, **changes):
        return load_config(write_config(self.folder, **self._keys | changes))
