"""A watcher in this process, with the real encoder and the starter model."""

import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from monitor import messages
from monitor.health import Status
from monitor.ingest import clip_writer, reconnect_loop
from monitor.ingest import file_source as file_feed
from monitor.watcher import alert_tracker, camera, scheduler, watcher
from monitor.watcher.watcher import Watcher
from prodisc.detector.model import Model
from prodisc.detector.scoring import Scorer
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.settings import CameraSettings
from prodisc.video.reading import read_frames
from prodisc.video.segments import Segmenter
from tests.service.rig import H264, H264_B_FRAMES, make_video, wait_for

ALWAYS = CameraSettings(threshold=1e-30)
NEVER = CameraSettings(threshold=1 - 1e-12)
STARTER = messages.LoadModel(None, second_look_weights=Path("no-such-weights"))


class Driven:
    def __init__(self, model=STARTER):
        self.said = []
        self.watcher = Watcher(self.said.append)
        self.obey(model)

    def obey(self, *commands):
        self.watcher.obey(commands)

    def of(self, kind, name):
        return [each for each in self.said if isinstance(each, kind) and each.camera == name]

    def run_until(self, kind, name, count=1):
        wait_for(lambda: self.watcher.step() or len(self.of(kind, name)) >= count, kind)
        return self.of(kind, name)[:count]


@pytest.fixture(scope="module")
def loaded():
    return Driven()


@pytest.fixture
def driven(loaded):
    """With no cameras and nothing said. `Stop` drops them, and the model stays loaded."""
    loaded.said.clear()
    yield loaded
    loaded.obey(messages.Stop())


def shape(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE).shape


def file_scores(video, settings, model=None, encoder=None):
    model = Model.load(model)
    extractor, scorer = FeatureExtractor(model.spec), Scorer(model, settings)
    cache, scores = extractor.encoder.new_memory(), []
    for segment in Segmenter(settings.ignore).cut_all(read_frames(video)):
        is_due = scorer.begin(segment.end, extractor.extract([(cache, segment)])[0], segment)
        look = encoder.encode(segment.second_look()) if is_due and encoder else None
        scores.append(scorer.finish(look).score)
    return scores


def test_live_scores_agree_with_a_files(driven, server, data, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WAITING", 100)  # A slow machine must drop nothing here.
    # With one keyframe, a camera that joins late starts at the file's first frame when it loops.
    source = data / "street/RoadAccidents002_x264.mp4"
    video = make_video(
        tmp_path / "a.mp4",
        "-ss 6 -t 4 -i",
        source,
        H264_B_FRAMES,
        "-g 999 -sc_threshold 0 -an -r 10",
    )
    settings = CameraSettings(ignore=[[(0, 0), (0.3, 0), (0.3, 0.1)]])
    expected = file_scores(video, settings)[:-1]
    server.publish("live", video)
    time.sleep(1)
    sources = {"live": server.url("live"), "looped": video}
    driven.obey(*(messages.AddCamera(name, source, settings) for name, source in sources.items()))
    for name in sources:
        scores = [each.score for each in driven.run_until(messages.Scored, name, len(expected))]
        assert scores == pytest.approx(expected, abs=0.01)
    assert max(expected) - min(expected) > 0.1, "flat scores would agree whatever went wrong"


def test_commands_change_a_running_camera(driven, pattern, tmp_path):
    driven.obey(messages.AddCamera("gate", pattern, NEVER))
    driven.run_until(messages.Scored, "gate")
    assert not driven.of(messages.AlertOpened, "gate")
    driven.obey(messages.ChangeSettings("gate", ALWAYS))
    [first] = driven.run_until(messages.AlertOpened, "gate")
    assert first.threshold == ALWAYS.threshold

    driven.obey(messages.LoadModel(tmp_path / "gone.safetensors"))
    assert "no such model file" in driven.said[-1].reason
    assert not driven.of(messages.AlertEnded, "gate")
    driven.obey(STARTER)
    second = driven.run_until(messages.AlertOpened, "gate", 2)[1]
    driven.obey(messages.FalseAlarm("gate", first.id, first.features))
    assert len(driven.of(messages.AlertEnded, "gate")) == 1, "a verdict on an old one ends nothing"
    driven.obey(messages.FalseAlarm("gate", second.id), messages.DropCamera("gate"))
    assert [(each.id, each.reason) for each in driven.of(messages.AlertEnded, "gate")] == [
        (first.id, "model changed"),
        (second.id, "false alarm"),
    ]
    assert {clip.id for clip in driven.of(messages.Clip, "gate")} == {first.id, second.id}
    assert driven.of(messages.BaselineUpdate, "gate")

    scored = len(driven.of(messages.Scored, "gate"))
    driven.obey(messages.TakePreview("gate"), messages.AddCamera("yard", pattern, ALWAYS))
    driven.run_until(messages.Scored, "yard", 2)
    assert len(driven.of(messages.Scored, "gate")) == scored


def test_a_new_rotation_turns_the_preview_and_the_snapshot_at_once(driven, pattern):
    driven.obey(messages.AddCamera("gate", pattern, NEVER))
    driven.run_until(messages.Scored, "gate")
    driven.obey(messages.ChangeSettings("gate", NEVER.model_copy(update={"rotate": 90})))
    waiting = len(driven.of(messages.Scored, "gate")) + scheduler.MAX_WAITING
    driven.run_until(messages.Scored, "gate", waiting + 1)
    driven.obey(
        messages.TakePreview("gate"),
        messages.ChangeSettings("gate", ALWAYS.model_copy(update={"rotate": 90})),
    )
    [alert] = driven.run_until(messages.AlertOpened, "gate")
    [preview] = driven.of(messages.Preview, "gate")
    assert shape(alert.snapshot) == shape(preview.jpeg) == (320, 240)


def test_the_edges_of_another_phrases_schedule_do_not_fire_an_open_alert_again(driven, pattern):
    always = CameraSettings(threshold=1e-12, events=(), watch=["a test card"])
    driven.obey(messages.AddCamera("gate", pattern, always))
    [first] = driven.run_until(messages.AlertOpened, "gate")
    for watch in (("a test card", "a dog"), ("a test card",)):
        driven.obey(messages.ChangeSettings("gate", always.model_copy(update={"watch": watch})))
        driven.run_until(messages.Scored, "gate", len(driven.of(messages.Scored, "gate")) + 2)
    opened = [each.event for each in driven.of(messages.AlertOpened, "gate")]
    assert opened.count("a test card") == 1
    assert first.id not in [each.id for each in driven.of(messages.AlertEnded, "gate")]


def test_a_false_alarm_that_is_taken_back_is_forgotten(driven, pattern):
    driven.obey(messages.AddCamera("gate", pattern, ALWAYS))
    [alert] = driven.run_until(messages.AlertOpened, "gate")
    driven.obey(
        messages.Retract("gate", "another"),
        messages.FalseAlarm("gate", alert.id),
        messages.Retract("gate", "another"),
        messages.Retract("gate", alert.id),
    )
    *_, before, taught, still, after = (
        len(x.data) for x in driven.of(messages.BaselineUpdate, "gate")
    )
    assert before == after < taught == still


def test_feedback_is_acknowledged_by_its_id(driven, pattern):
    feedback = [messages.FalseAlarm("gate", "old"), messages.Retract("gate", "old")]
    driven.obey(messages.AddCamera("gate", pattern, NEVER), *feedback, messages.DropCamera("gate"))
    acknowledged = [each.acknowledges for each in driven.of(messages.BaselineUpdate, "gate")]
    assert acknowledged == [feedback[0].command_id, feedback[1].command_id, None]


def test_an_alert_that_is_handed_over_keeps_its_id_until_the_hub_ends_it(driven, pattern):
    handed = {"old": messages.HandedAlert(ALWAYS.threshold, "fire")}
    fires = ALWAYS.model_copy(update={"events": ("fire",)})
    driven.obey(messages.AddCamera("gate", pattern, fires, open_alerts=handed))
    assert driven.run_until(messages.AlertResumed, "gate")[0].id == "old"
    assert not driven.of(messages.AlertOpened, "gate")
    driven.obey(messages.ForgetAlert("gate", "old"))
    assert driven.run_until(messages.AlertOpened, "gate")[0].id != "old"
    [ended] = driven.of(messages.AlertEnded, "gate")
    assert (ended.id, ended.features) == ("old", None), "the hub keeps the features of the onset"


def test_an_alert_that_is_handed_over_ends_as_calm_only_if_scores_are_low(
    driven, pattern, monkeypatch
):
    monkeypatch.setattr(watcher, "LOAD_SECONDS", 1)
    handed = {
        "over": messages.HandedAlert(NEVER.threshold, "fall"),
        "still high": messages.HandedAlert(ALWAYS.threshold, "fire"),
    }
    driven.obey(messages.AddCamera("gate", pattern, NEVER, open_alerts=handed))
    driven.run_until(messages.AlertEnded, "gate")
    assert [(x.id, x.reason) for x in driven.of(messages.AlertEnded, "gate")] == [("over", "calm")]
    assert len(driven.of(messages.Scored, "gate")) > alert_tracker.WARM_UP_SEGMENTS
    assert [each for each in driven.said if isinstance(each, messages.WatcherLoad)][
        -1
    ].alerting == {"gate"}


def test_segments_dropped_for_a_slow_reload_are_not_called_overload(driven, pattern, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WAITING", 1)
    driven.obey(messages.AddCamera("gate", pattern, NEVER))
    monkeypatch.setattr(Scorer, "apply", lambda *_: time.sleep(2.5))
    driven.obey(messages.ChangeSettings("gate", ALWAYS))
    [losses] = driven.run_until(messages.Losses, "gate")
    assert losses.dropped_segments
    assert losses.while_loading


def test_evidence_comes_with_an_alert_and_on_request(driven, server, pattern, monkeypatch):
    monkeypatch.setattr(clip_writer, "BEFORE_SECONDS", 1)
    monkeypatch.setattr(clip_writer, "LONGEST_AFTER_SECONDS", 3)
    server.publish("gate", pattern)
    driven.obey(messages.AddCamera("gate", server.url("gate"), NEVER))
    driven.run_until(messages.Scored, "gate", 4)
    driven.obey(messages.ChangeSettings("gate", ALWAYS))
    [opened] = driven.run_until(messages.AlertOpened, "gate")
    [clip] = driven.run_until(messages.Clip, "gate")
    assert clip.id == opened.id
    assert clip.started_at < opened.at - 0.8 < opened.at + 0.5 < clip.started_at + clip.seconds
    assert shape(opened.snapshot) == (240, 320)
    assert opened.features.values.shape == (len(opened.features.times), opened.features.spec.width)
    assert len(opened.features.times) >= 5
    assert opened.features.times[-1] == pytest.approx(opened.at, abs=0.01)
    assert opened.features.scores[-1] == pytest.approx(opened.score)

    assert not driven.of(messages.Preview, "gate")
    driven.obey(messages.TakePreview("gate", 160), messages.CaptureMissed("gate", "missed"))
    preview, missed, clip = driven.said[-3:]
    assert (shape(preview.jpeg), shape(missed.snapshot)) == ((120, 160), (240, 320))
    assert len(missed.features.times) == len(driven.of(messages.Scored, "gate"))
    assert (missed.id, clip.id) == ("missed", "missed")


def test_steps_of_the_wall_clock_disturb_nothing(driven, pattern, monkeypatch):
    driven.obey(messages.AddCamera("gate", pattern, ALWAYS))
    real = time.time
    for count, step in enumerate((0, 86_400, -3600), 1):
        monkeypatch.setattr(time, "time", lambda step=step: real() + step)
        driven.run_until(messages.Scored, "gate", 2 * count)
    driven.obey(messages.DropCamera("gate"))
    [ended] = driven.of(messages.AlertEnded, "gate")
    assert min(np.diff(ended.features.times)) == pytest.approx(0.5)
    assert ended.features.times[-1] - ended.features.times[0] < 60
    assert driven.of(messages.Health, "gate")[-1].status is Status.WATCHING


def test_a_nan_gives_no_score_and_ends_no_alert(driven, pattern, monkeypatch):
    """Injected into the encoder's features."""
    driven.obey(messages.AddCamera("gate", pattern, ALWAYS))
    driven.run_until(messages.AlertOpened, "gate")
    scored, real = len(driven.of(messages.Scored, "gate")), FeatureExtractor.extract
    with monkeypatch.context() as patch:
        patch.setattr(FeatureExtractor, "extract", lambda *given: real(*given) * np.nan)
        patch.setattr(camera, "MAX_UNSCORABLE_IN_A_ROW", 3)
        with pytest.raises(camera.CameraFaultError, match="camera gate: its scores are still not"):
            driven.run_until(messages.Scored, "gate", scored + 1)
    [refused] = driven.of(messages.Refused, "gate")
    assert "not scored: the features" in refused.reason
    assert not driven.of(messages.AlertEnded, "gate")
    driven.run_until(messages.Scored, "gate", scored + 1)


def test_a_decoder_that_hangs_is_blamed_on_its_camera(driven, pattern, monkeypatch):
    """Injected at the reader's interface."""
    freed = threading.Event()
    monkeypatch.setattr(reconnect_loop, "STUCK_SECONDS", 0.5)
    monkeypatch.setattr(file_feed.FileSource, "pictures", lambda _: freed.wait() and [])
    driven.obey(messages.AddCamera("gate", pattern, ALWAYS))
    with pytest.raises(camera.CameraFaultError, match="camera gate: its reader or decoder has"):
        driven.run_until(messages.Scored, "gate")
    freed.set()


def test_an_event_on_an_overloaded_machine_is_scored_and_nobody_starves(
    driven, pattern, tmp_path, monkeypatch
):
    """The encoder is slowed to a third of what nine cameras need."""
    real = FeatureExtractor.extract
    monkeypatch.setattr(
        FeatureExtractor,
        "extract",
        lambda extractor, batch: time.sleep(len(batch) / 6) or real(extractor, batch),
    )
    monkeypatch.setattr(watcher, "BATCH_SEGMENTS", 2)
    still = "-vf loop=-1:1,noise=c0s=4:c0f=t -t 3"
    video = make_video(tmp_path / "still.mp4", "-i", pattern, still, H264)
    driven.obey(*(messages.AddCamera(f"still{n}", video, NEVER) for n in range(8)))
    driven.obey(messages.AddCamera("event", pattern, ALWAYS))
    driven.run_until(messages.AlertOpened, "event")
    for n in range(8):
        driven.run_until(messages.Scored, f"still{n}", 2)
    wait_for(lambda: driven.watcher.step() or driven.of(messages.Losses, "still0"))
    assert driven.of(messages.Losses, "still0")[0].dropped_segments
    wait_for(
        lambda: driven.watcher.step() or not driven.of(messages.Losses, "still0")[-1].while_loading
    )
    counts = [len(driven.of(messages.Scored, name)) for name in ("event", "still0")]
    assert counts[0] >= 2 * counts[1]


def test_an_empty_file_is_offline_and_says_why(driven, tmp_path):
    (tmp_path / "empty.mp4").touch()
    driven.obey(messages.AddCamera("gate", tmp_path / "empty.mp4", NEVER))
    [refused] = driven.run_until(messages.Refused, "gate")
    assert refused.reason.endswith("empty.mp4: cannot be read as a video: the file is empty")
    assert driven.of(messages.Health, "gate")[-1].status is Status.UNREADABLE
