"""A magenta private area must reach neither the detector, nor a person, nor the disk."""

import io
import math
import signal
import sys
from dataclasses import replace
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import messages
from monitor.ingest import privacy
from monitor.ingest.clip_writer import ClipWriter
from monitor.ingest.packet_buffer import PacketBuffer
from monitor.ingest.packets import Packet, Unboxer
from monitor.ingest.privacy import ClipMasker
from monitor.watcher.alert_tracker import AlertTracker
from prodisc.commands.common import camera_settings
from prodisc.datasets.encoding import FeatureCache, read_segments
from prodisc.datasets.labels import Video
from prodisc.errors import InputError
from prodisc.evaluation.report import page
from prodisc.features import CAMERA_FEATURES
from prodisc.settings import CameraSettings
from prodisc.video.privacy import blacked_out
from prodisc.video.reading import read_frames, rotated, upright
from prodisc.video.segments import Segmenter
from tests.notify.test_receivers import Mosquitto
from tests.service import rig
from tests.service.rig import PATIENCE, Monitor, make_video, wait_for, write_config
from tests.service.test_watcher import NEVER, Driven

# In a 320 x 240 picture, and in the same picture turned clockwise.
WINDOW = ((0.625, 0.125), (0.875, 0.125), (0.875, 0.5), (0.625, 0.5))
TURNED_WINDOW = tuple((1 - y, x) for x, y in WINDOW)
MASKED = CameraSettings(privacy=[WINDOW])


def marked_video(path, options=rig.H264, filters="null"):
    scene = "-f lavfi -i testsrc2=s=320x240:r=10:d=2"
    return make_video(
        path, scene, f"-vf hue=s=0,drawbox=200:30:80:90:magenta:fill,{filters}", options
    )


def magenta(picture, trace=24):
    """How many pixels have a trace of it. The default is for a scene that is otherwise grey."""
    red, green, blue = np.moveaxis(picture.astype(int), -1, 0)
    return np.count_nonzero(np.minimum(red, blue) - green > trace)


def pictures(content):
    """Of a JPEG or a clip, upright."""
    with av.open(io.BytesIO(content)) as container:
        return [upright(frame) for frame in container.decode(video=0)]


def is_hidden(content, trace=24):
    found = pictures(content)
    assert found
    assert all(picture.std() > 20 for picture in found), "the rest of the scene shows"
    return not any(magenta(picture, trace) for picture in found)


def stored_pictures(folder):
    """Every JPEG and clip in the monitor's `data_dir`, whatever its name."""
    files = [path for path in (folder / "prodisc-data").rglob("*") if path.is_file()]
    return [path for path in files if any(map(path.read_bytes()[:12].count, (b"ftyp", b"JFIF")))]


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    return marked_video(tmp_path_factory.mktemp("marked") / "a.mp4", f"{rig.H264_B_FRAMES} -g 10")


@settings(max_examples=25)
@given(
    st.sampled_from(["yuv420p", "yuvj420p", "yuvj422p", "yuv420p10le", "nv12", "rgb24", "gray"]),
    st.tuples(st.integers(60, 140), st.integers(60, 140)),
    st.sampled_from([0, 90, 180, 270]),
    st.integers(0, 2**32),
)
def test_no_pixel_under_a_mask_changes_what_the_detector_gets(pixels, size, rotate, seed):
    dice, turns = np.random.default_rng(seed), rotate // 90
    polygons = [tuple(map(tuple, each)) for each in dice.random((2, 3, 2))]
    scene = dice.integers(256, size=(*size, 3), dtype=np.uint8)
    other, centres = scene.copy(), (np.argwhere(np.ones(size))[:, ::-1] + 0.5) / size[::-1]
    for polygon in np.float32(polygons):
        inside = [cv2.pointPolygonTest(polygon, point, False) >= 0 for point in centres.tolist()]
        other[np.reshape(inside, size)] = (255, 0, 255)
    seen = []
    for picture in (scene, other):
        frame = av.VideoFrame.from_ndarray(np.rot90(picture, turns).copy(), "rgb24")
        frame = rotated(frame.reformat(format=pixels, interpolation="AREA"), rotate)
        before = bytes(frame.planes[0])
        [segment] = Segmenter(privacy=polygons).cut_all([(0, frame)])
        seen.append(segment)
        assert bytes(frame.planes[0]) == before, "a decoder still needs it"
    np.testing.assert_array_equal(seen[0].picture, seen[1].picture)
    np.testing.assert_array_equal(seen[0].second_look(), seen[1].second_look())


def test_a_mask_is_black_moves_nothing_and_leaves_the_rest_as_it_was(marked):
    _, frame = next(read_frames(marked))
    assert blacked_out(frame, ()) is frame
    plain, masked = upright(frame), upright(blacked_out(frame, [WINDOW, WINDOW]))
    assert not masked[30:120, 200:280].any()
    masked[18:132, 188:292] = plain[18:132, 188:292]
    np.testing.assert_array_equal(masked, plain)

    def moved(polygons):
        frames = []
        for step in range(10):
            picture = plain.copy()
            picture[40:110, 205 + 5 * step : 225 + 5 * step] = 255
            frames.append((step / 10, av.VideoFrame.from_ndarray(picture, "rgb24")))
        return any(each.motion.figures.area for each in Segmenter((), polygons).cut_all(frames))

    assert moved(())
    assert not moved([WINDOW])


def test_the_flag_masks_files_and_report_pictures_and_has_its_own_cache_entries(
    marked, monkeypatch
):
    video = Video(marked, abnormal=False)
    flags = camera_settings(rotate=90, privacy=[str([[*each] for each in TURNED_WINDOW])])
    for segment in read_segments(video, (), 90, flags.privacy):
        assert not magenta(segment.picture) + magenta(segment.second_look())
    monkeypatch.setattr(
        page, "figures", SimpleNamespace(thumbnail=magenta, score_curve=lambda *_: "")
    )
    moment = SimpleNamespace(result=SimpleNamespace(video=video), time=1, score=1, event="")
    assert page._mistake(moment, "", 0.5, CameraSettings()).thumbnail
    assert page._mistake(moment, "", 0.5, flags).thumbnail == 0
    masks = [((), ()), ([WINDOW], ()), ((), [WINDOW])]
    entries = {FeatureCache(CAMERA_FEATURES, False, a, None, 0, b).entry(video) for a, b in masks}
    assert len(entries) == 3
    with pytest.raises(InputError, match="--privacy: 'window' is not a polygon"):
        camera_settings(privacy=["window"])
    with pytest.raises(InputError, match="together cover the whole picture"):
        camera_settings(ignore=["[[0,0],[1,0],[1,1]]"], privacy=["[[0,0],[0,1],[1,1]]"])


class Recording:
    """A clip writer whose buffer is fed a looped video, ten frames a second."""

    def __init__(self, video, rotate=0):
        self.said, self.buffer, self.masker, self.count = [], PacketBuffer(), ClipMasker(), 0
        self.writer = ClipWriter("gate", self.buffer, self.said.append, self.masker)
        self.frame = next(read_frames(video, rotate=rotate))[1]
        with av.open(video) as container:
            unboxer = Unboxer(container.streams.video[0])
            self._packets = [each for one in container.demux() for each in unboxer.unbox(one)]
        self.coding = unboxer.coding

    def run_to(self, now):
        while self.count <= now * 10:
            loops, index = divmod(self.count, len(self._packets))
            data, is_keyframe, stamp = self._packets[index]
            self.buffer.record(
                self.coding, Packet(data, is_keyframe, 2 * loops + stamp, self.count / 10)
            )
            self.writer.send_due(self.count / 10)
            self.count += 1

    def open(self, now, *ids):
        self.run_to(now)
        for id in ids:
            self.writer.alert_opened(id, now, self.frame)
        self.writer.send_lead_ins()

    def of(self, kind):
        self.masker.finish(PATIENCE)
        return [each for each in self.said if isinstance(each, kind)]


@pytest.mark.parametrize(("options", "filters"), [(rig.H265, "setsar=2"), (rig.MJPEG, "null")])
def test_a_turned_cameras_clip_is_masked_upright_and_true_to_shape(tmp_path, options, filters):
    camera = Recording(marked_video(tmp_path / "a.mp4", options, filters), rotate=90)
    camera.writer.masks.change(CameraSettings(privacy=[TURNED_WINDOW], rotate=90), 0)
    camera.run_to(3)
    camera.writer.cut_missed_event("id", 3, camera.frame)
    assert not camera.said, "the watcher does not wait for it"
    [clip] = camera.of(messages.Clip)
    snapshot = camera.writer.snapshot(camera.frame, 3)
    assert is_hidden(clip.mp4)
    assert is_hidden(snapshot)
    assert len(pictures(clip.mp4)) >= 28
    shape = (320 if filters == "null" else 640, 240, 3)
    assert pictures(clip.mp4)[0].shape == pictures(snapshot)[0].shape == shape


def test_a_new_mask_reaches_a_clip_that_is_being_masked_even_if_the_camera_is_turned(marked):
    camera = Recording(marked)
    camera.writer.masks.change(CameraSettings(privacy=[[(0, 0), (0.1, 0), (0, 0.1)]]), 0)
    camera.open(2, "id")
    camera.writer.masks.change(CameraSettings(privacy=[TURNED_WINDOW], rotate=90), 2)
    [lead_in] = camera.of(messages.LeadIn)
    assert is_hidden(lead_in.clip.mp4)
    assert is_hidden(camera.writer.snapshot(camera.frame, 1))


def test_what_arrived_under_a_mask_stays_hidden_after_it_is_removed(marked):
    camera = Recording(marked)
    camera.writer.masks.change(MASKED, 0)
    camera.writer.masks.change(CameraSettings(), 1)
    camera.open(2, "early")
    camera.open(40, "late")
    hidden = {each.clip.id: is_hidden(each.clip.mp4) for each in camera.of(messages.LeadIn)}
    assert hidden == {"early": True, "late": False}


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("MAX_WAITING_BYTES", 100, "too many clips"),
        ("MAX_WAITING_CLIPS", 0, "too many clips"),
        ("MASKING_SECONDS", 0, "took more than"),
        ("_COMMAND", [sys.executable, "-c", "print('half a clip'); exit(3)"], "exit status 3"),
        ("_COMMAND", ["/no/such/python"], "could not start"),
    ],
)
def test_a_clip_that_cannot_be_masked_is_never_sent(marked, monkeypatch, name, value, reason):
    monkeypatch.setattr(privacy, name, value)
    camera = Recording(marked)
    camera.open(2, "id")
    camera.writer.masks.change(MASKED, 3)
    camera.writer.send_due(math.inf)
    [lost] = camera.of(messages.NoClip)
    assert reason in lost.reason
    assert not lost.is_lead_in_masked
    assert not camera.of(messages.Clip)


def test_a_watcher_that_stops_keeps_the_masked_lead_in_and_says_why_there_is_no_more(marked):
    camera = Recording(marked)
    camera.writer.masks.change(MASKED, 0)
    camera.open(2, "id")
    assert camera.of(messages.LeadIn)
    camera.writer.send_due(math.inf)
    camera.masker.finish(0)
    reason = "the monitor stopped before the clip was masked"
    assert camera.said[1:] == [messages.NoClip("gate", "id", reason, is_lead_in_masked=True)]


def test_alerts_that_overlap_share_one_clip_that_covers_them_all(marked):
    camera = Recording(marked)
    camera.open(20, "a", "b")
    camera.open(38, "c")
    camera.open(55, "too late")
    camera.writer.alert_ended("too late", 56)
    camera.open(57, "apart")
    camera.run_to(80)
    shared, *others = camera.of(messages.Clip)
    assert (shared.shared_with, shared.id) == (("a", "b"), "c")
    assert shared.seconds == pytest.approx(58 - 10, abs=0.3)
    assert [(each.shared_with, each.id) for each in others] == [((), "too late"), ((), "apart")]
    assert [each.clip.shared_with for each in camera.of(messages.LeadIn)] == [("a",), (), (), ()]
    assert camera.buffer.cut(0, 80, 80)[1][0].received == 45, "the buffer lets go again"


def test_alerts_on_two_connections_share_no_clip(marked):
    camera = Recording(marked)
    camera.open(5, "a")
    camera.coding = replace(camera.coding)
    camera.open(10, "b")
    camera.run_to(30)
    assert [each.id for each in camera.of(messages.Clip)] == ["a", "b"]


def test_a_watcher_masks_previews_missed_events_and_segments_after_a_reload(marked, monkeypatch):
    driven, seen = Driven(), []
    begin = AlertTracker.begin
    monkeypatch.setattr(
        AlertTracker, "begin", lambda *given: seen.append(given[1].segment) or begin(*given)
    )
    try:
        driven.obey(messages.AddCamera("gate", marked, NEVER))
        driven.run_until(messages.Scored, "gate", 2)
        assert magenta(seen[-1].picture)
        driven.obey(
            messages.ChangeSettings("gate", NEVER.model_copy(update={"privacy": (WINDOW,)}))
        )
        [preview] = driven.run_until(messages.Preview, "gate")  # unasked, to replace the hub's
        driven.obey(messages.CaptureMissed("gate", "id"))
        [clip] = driven.run_until(messages.Clip, "gate")
        [missed] = driven.of(messages.MissedEvent, "gate")
        assert all(map(is_hidden, (preview.jpeg, missed.snapshot, clip.mp4)))
        wait_for(lambda: driven.watcher.step() or not magenta(seen[-1].picture))
        assert not magenta(seen[-1].full_picture())
    finally:
        driven.obey(messages.Stop())


def test_a_private_area_is_in_no_stored_file_and_no_message(tmp_path, server, receiver, marked):
    """`late` gets its mask by a reload, with a clip pending. `open` only has an `ignore`."""
    always = {"threshold": 1e-30, "events": ["fire"]}
    masks = {
        "masked": {"privacy": [TURNED_WINDOW], "rotate": 90},
        "late": {},
        "open": {"ignore": [WINDOW]},
    }

    def cameras():
        return {name: {"url": server.url(name)} | always | masks[name] for name in masks}

    for name in masks:
        server.publish(name, marked)
    with Mosquitto(tmp_path) as broker, broker.listening() as topics:
        notify = [*receiver.notify, {"mqtt": broker.url}]
        with Monitor(tmp_path, cameras=cameras(), notify=notify) as monitor:
            ids = {each["camera"]: each["id"] for each in receiver.wait_for(3)}
            evidence = tmp_path / "prodisc-data/evidence"

            def stored(name, piece):
                path = evidence / f"prodisc-{ids[name]}.{piece}"
                wait_for(path.exists, lambda: monitor.log)
                return path.read_bytes()

            assert not is_hidden(stored("late", "lead-in"))
            masks["late"] = {"privacy": [WINDOW]}
            write_config(tmp_path, cameras=cameras(), notify=notify)
            monitor.process.send_signal(signal.SIGHUP)
            assert is_hidden(stored("masked", "lead-in"))
            assert is_hidden(wait_for(lambda: topics.get("prodisc/masked/snapshot")))
            assert not is_hidden(wait_for(lambda: topics.get("prodisc/open/snapshot")))
            for name in masks:
                assert is_hidden(stored(name, "mp4")) == (name != "open")
            with monitor.console() as browser:
                for name in masks:
                    picture = wait_for(lambda n=name: _preview(browser, n))
                    assert is_hidden(picture) == (name != "open")
            assert monitor.stop() == 0
    told = {each["id"]: each["camera"] for each in receiver.messages}
    videos = stored_pictures(tmp_path)
    showing = {(told[p.stem[8:]], p.suffix) for p in videos if not is_hidden(p.read_bytes())}
    assert showing == {("open", ".jpg"), ("open", ".mp4"), ("late", ".jpg")}
    assert len(videos) >= 6


def _preview(browser, name):
    answer = browser.get("/picture", params={"name": name})
    return answer.headers["content-type"] == "image/jpeg" and answer.content
