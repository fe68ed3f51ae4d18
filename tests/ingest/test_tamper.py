"""Frozen and covered cameras. Encoded video is injected as a source, to run quickly."""

import av
import numpy as np
import pytest

from monitor.health import Status
from monitor.ingest.reconnect_loop import CameraWorker
from monitor.ingest.source import Picture, Source
from monitor.ingest.tamper import TamperDetector
from prodisc.settings import CameraSettings
from prodisc.video.reading import read_frames
from prodisc.video.segments import Segmenter
from tests.service.rig import make_video, wait_for

STILL = "scale=320:180,format=yuv420p,loop=-1:1,setpts=N/4/TB"
NOISE = "noise=c0s=6:c0f=t"
CAPTION = "drawbox=10:4:90:10:white:fill"
X264 = "-r 4 -c:v libx264 -preset ultrafast -g 8 -threads 1"  # Threads make rate control vary.
MOST = [[(0, 0), (1, 0), (1, 0.9), (0, 0.9)]]
HALF = [[(0, 0), (0.5, 0), (0.5, 1), (0, 1)]]


class Replay(Source):
    """Plays a file as fast as it decodes, and notes the status at each frame."""

    def __init__(self, path):
        super().__init__()
        self._path, self.statuses, self.has_ended = path, [], False

    def pictures(self):
        self.health.connected(0)
        for time, frame in read_frames(self._path):
            self.health.packet(time)
            yield Picture(time, frame, time, after_gap=False)
            self.statuses.append(self.health.status(time))
        self.has_ended = True


def watch(video, ignore=()):
    source, cuts = Replay(video), []
    CameraWorker(source, CameraSettings(ignore=ignore), cuts.append).start("camera")
    wait_for(lambda: source.has_ended)
    return source.statuses, [cut.segment.start for cut in cuts]


@pytest.fixture
def room(data):
    return data / "quiet/one-by-one-person-detection.mp4"


@pytest.mark.parametrize("rate", ["-crf 23", "-b:v 100k -maxrate 100k -bufsize 200k"])
def test_a_repeated_frame_is_frozen_until_it_moves_again(room, pattern, tmp_path, rate):
    then = "[1]scale=320:180,fps=4,setsar=1[b];[a][b]concat"
    graph = f"-filter_complex [0]{STILL},trim=0:60,setsar=1[a];{then}"
    video = make_video(tmp_path / "a.mp4", "-i", room, "-i", pattern, graph, X264, rate)
    statuses, _ = watch(video)
    assert statuses[4 * 25] is Status.WATCHING
    assert statuses[4 * 59] is Status.FROZEN
    assert statuses[-1] is Status.WATCHING


@pytest.mark.parametrize(("sensor", "status"), [("null", Status.FROZEN), (NOISE, Status.WATCHING)])
def test_a_ticking_clock_hides_no_frozen_picture_and_freezes_no_still_one(
    room, tmp_path, sensor, status
):
    ticking = "-f lavfi -i testsrc2=s=96x18:r=4"  # It moves more than any clock's digits.
    graph = f"-filter_complex [0]{STILL},{sensor}[a];[a][1]overlay=8:4 -t 50"
    statuses, _ = watch(make_video(tmp_path / "a.mp4", "-i", room, ticking, graph, X264))
    assert set(statuses[4 * 45 :]) == {status}


@pytest.mark.parametrize(
    ("versions", "fault"),
    [
        ([0, 0, 0, 0, *[*range(1, 9)] * 4], Status.FROZEN),
        ([0, 0, 0, 0, *range(1, 33)], None),
        ([*range(4)] * 9, None),
    ],
    ids=["frozen at a wandering quality", "live again", "a looped recording"],
)
def test_keyframes_that_come_back_keep_a_camera_frozen_but_never_freeze_it(versions, fault):
    scene = np.kron(np.eye(4, dtype=np.uint8) * 200, np.ones((16, 16), np.uint8))
    detector = TamperDetector()
    for index, version in enumerate(versions):
        scene[0, 0] = version
        frame = av.VideoFrame.from_ndarray(scene, "gray")
        detector.keyframe(2 * index, frame)
    [segment] = Segmenter().cut_all([(2 * len(versions), frame)])
    assert detector.fault(segment) is fault


@pytest.mark.parametrize(
    ("filters", "ignore"),
    [
        ("geq=16:128:128", ()),
        (f"geq=20:128:128,{NOISE},{CAPTION}", ()),
        (f"geq=60+X/6+Y/4:110:170,{NOISE}", HALF),
    ],
    ids=["black", "black with noise and a caption", "painted and masked"],
)
def test_a_blank_picture_is_covered_and_never_scored(pattern, tmp_path, filters, ignore):
    first, _, rest = filters.partition(",")
    graph = ",".join(filter(None, [first, STILL, rest]))
    statuses, cuts = watch(
        make_video(tmp_path / "a.mp4", "-i", pattern, f"-vf {graph} -t 12", X264), ignore
    )
    assert statuses[-1] is Status.COVERED
    assert not cuts


@pytest.mark.parametrize(
    ("filters", "ignore"),
    [("null", ()), ("lutyuv=y=16+val/14:u=128:v=128", ()), ("null", MOST)],
    ids=["still", "dark", "nearly all masked"],
)
def test_a_still_or_dark_or_masked_scene_is_no_fault(room, tmp_path, filters, ignore):
    graph = f"-vf {filters},{STILL},{NOISE} -t 45"
    statuses, cuts = watch(make_video(tmp_path / "a.mp4", "-i", room, graph, X264), ignore)
    assert set(statuses[4:]) == {Status.WATCHING}
    assert len(cuts) == 89
