"""Training examples and suppressions follow the stored verdict, whatever comes between."""

import errno
import shutil
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace
from uuid import uuid4

import numpy as np
import pytest

from monitor import messages
from monitor.hub import verdicts
from monitor.store import Verdict, evidence
from monitor.watcher.watcher import Watcher
from prodisc import verdicts as archive
from prodisc.detector.model import Model
from prodisc.detector.scoring import Scorer
from prodisc.features import ROI, SCENE
from tests.hub.driving import DAY, FRIDAY, JPEG, Driven, cameras, timed_features
from tests.hub.test_hub import archived

pytestmark = pytest.mark.usefixtures("quick_retries")


@contextmanager
def no_room_for(module):
    def refuse(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "replacing", refuse)
        yield


@contextmanager
def locked(site):
    site.store.flush()
    with closing(sqlite3.connect(site.data_dir / "alerts.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def test_a_verdict_on_a_full_disk_reaches_training_once_there_is_room(tmp_path):
    with Driven(tmp_path) as site:
        with no_room_for(archive), no_room_for(evidence):
            site.hub.judge(site.end(site.open()), Verdict.REAL)
            assert archived(site) == []
        site.wait(10)
        assert archived(site) == [("real", 12)]


def test_or_at_the_next_start(tmp_path):
    with no_room_for(archive), Driven(tmp_path) as site:
        site.hub.judge(site.end(site.open()), Verdict.FALSE)
    with Driven(tmp_path) as site:
        site.wait(1)
        assert archived(site) == [("false", 12)]


def test_an_example_that_the_user_deleted_stays_deleted(tmp_path):
    with Driven(tmp_path) as site:
        site.hub.judge(site.end(site.open()), Verdict.REAL)
    shutil.rmtree(site.data_dir / "training/verdicts")
    with Driven(tmp_path) as site:
        site.wait(1)
        assert archived(site) == []


def test_a_verdict_that_cannot_be_written_yet_can_be_withdrawn(tmp_path):
    with Driven(tmp_path) as site:
        id = site.end(site.open())
        with locked(site):
            assert site.hub.judge(id, Verdict.FALSE).verdict is Verdict.FALSE
            assert site.store.alerts.false_alarms("gate", 9) == [id]
            assert site.hub.judge(id, None).verdict is None
        assert site.commands[-1] == messages.Retract("gate", id)
    with Driven(tmp_path) as site:
        assert (site.store.alerts.get(id).verdict, archived(site)) == (None, [])


def test_a_verdict_that_is_corrected_after_its_evidence_expired_still_teaches(tmp_path):
    with Driven(tmp_path) as site:
        site.hub.judge(id := site.end(site.open()), Verdict.REAL)
        site.store.flush()
        site.wait(31 * DAY, step=DAY)
        site.store.flush()
        assert not list(site.data_dir.glob("evidence/*"))
        site.hub.judge(id, Verdict.FALSE)
        assert site.commands[-1].features.values.shape == timed_features(0, 12).values.shape
        assert archived(site) == [("false", 12)]


def test_a_camera_is_sent_its_own_newest_false_alarms_a_few_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(verdicts, "MAX_FALSE_ALARMS", 6)
    with Driven(tmp_path, cameras=cameras("gate", "yard")) as site:
        ids = [site.end(site.open()) for _ in range(8)]
        for id in [*ids, site.end(site.open("yard"), "yard")]:
            site.hub.judge(id, Verdict.FALSE)
        site.commands.clear()
        site.handle(messages.Taught("gate", (ids[0], ids[3], "aged out")))
        for expected in ([ids[2], *ids[4:7]], [ids[2], *ids[4:]], [ids[2], *ids[4:]]):
            site.wait(1)
            site.store.flush()
            assert [each.id for each in site.commands] == expected


# From here on the hub has a real watcher, with the starter model.


@pytest.fixture(scope="module")
def steam():
    """Features that the starter model takes for a fire."""
    prompts, features = Model.load().prompts, timed_features(FRIDAY, 24)
    fire = next(each for each in prompts.descriptions.events if "fire" in each.name)
    values = np.zeros_like(features.values)
    row = prompts.descriptions.phrases.index(fire.phrases[0])
    values[:, SCENE] = values[:, ROI] = prompts.embeddings[row]
    return replace(features, values=values)


@pytest.fixture(scope="module")
def watcher():
    said = []
    watcher = Watcher(said.append)
    watcher.obey([messages.LoadModel(None)])
    return watcher, said


class Site(Driven):
    """The watcher is never stepped, so it scores nothing of its own."""

    def __init__(self, folder, watcher, pattern, wall=FRIDAY, **config):
        super().__init__(folder, wall, cameras={"gate": {"url": str(pattern)}}, **config)
        (self.watcher, self.said), self.feedback = watcher, []
        self.said.clear()
        if "model" not in config:
            del self.commands[0]  # It has that model already.
        self.settle()

    def __exit__(self, *_):
        """As in a crash, the hub hears nothing more."""
        self.watcher.obey([messages.Stop()])
        super().__exit__()

    def settle(self):
        while commands := self.commands.copy():
            self.commands.clear()
            self.feedback += [x for x in commands if isinstance(x, messages.FeedbackCommand)]
            self.watcher.obey(commands)
            while self.said:
                self.handle(self.said.pop(0))
            self.wait(1)
            self.store.flush()

    def alert(self, features):
        id = self.open()
        self.handle(messages.AlertEnded("gate", id, self.clock.wall, "calm", features))
        return id

    def judge(self, id, verdict):
        self.hub.judge(id, verdict)
        self.settle()

    def alerts_on(self, features, model=None):
        scorer = Scorer(Model.load(model), baseline=self.store.baselines.load("gate"))
        return any(scorer.step(n / 2, each).alert for n, each in enumerate(features.values))


@pytest.fixture
def start(tmp_path, watcher, pattern):
    return lambda **options: Site(tmp_path, watcher, pattern, **options)


def test_a_verdict_that_no_watcher_heard_is_taught_once_after_a_restart(start, steam):
    with start() as site:
        site.hub.judge(id := site.alert(steam), Verdict.FALSE)
        assert site.alerts_on(steam)
    for resent in ([id], []):
        with start() as site:
            assert [each.id for each in site.feedback] == resent
            assert not site.alerts_on(steam)


def test_a_withdrawal_that_no_watcher_heard_takes_effect_after_a_restart(start, steam):
    with start() as site:
        site.judge(id := site.alert(steam), Verdict.FALSE)
        site.hub.judge(id, None)
        assert not site.alerts_on(steam)
    with start() as site:
        assert site.alerts_on(steam)


def test_a_false_alarm_that_failed_over_can_be_withdrawn_after_a_restart(start, steam):
    with start() as site:
        id, at = str(uuid4()), site.clock.wall
        site.handle(messages.AlertOpened("gate", id, at, 0.9, 0.7, "a fire", None, JPEG, steam))
        site.watcher.obey([messages.DropCamera("gate")])
        site.said.clear()
        site.handle(messages.Unassigned("gate"))
        site.settle()
        site.handle(messages.AlertResumed("gate", id))
        site.judge(id, Verdict.FALSE)
        assert not site.alerts_on(steam)
    with start() as site:
        site.judge(id, None)
        assert site.alerts_on(steam)


def test_withdrawing_one_of_two_like_false_alarms_leaves_the_other(start, steam):
    with start() as site:
        ids = [site.alert(steam), site.alert(steam)]
        for id in ids:
            site.judge(id, Verdict.FALSE)
        site.judge(ids[0], None)
        assert not site.alerts_on(steam)
        site.judge(ids[1], None)
        assert site.alerts_on(steam)


def test_a_damaged_baseline_loses_no_correction(start, steam):
    with start() as site:
        site.judge(site.alert(steam), Verdict.FALSE)
    [path] = site.data_dir.glob("learnt/*")
    path.write_bytes(path.read_bytes()[:-200] + bytes(200))
    with start() as site:
        assert not site.alerts_on(steam)


def test_a_new_model_keeps_a_correction_whose_evidence_has_expired(start, steam, tmp_path):
    replace(Model.load(), training={"another": True}).save(model := tmp_path / "new.safetensors")
    with start() as site:
        site.judge(site.alert(steam), Verdict.FALSE)
    with start(wall=FRIDAY + 31 * DAY) as site:
        assert not list(site.data_dir.glob("evidence/*"))
        assert site.alerts_on(steam, model)
        site.reload(model=model)
        site.settle()
        assert not site.alerts_on(steam, model)
        site.reload()
        site.settle()
        assert not site.alerts_on(steam)
