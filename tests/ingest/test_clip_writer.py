"""Clips from a camera's own packets, and what bounds them."""

import io
import math
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.hub.api import as_h264
from monitor.ingest import packet_buffer
from monitor.ingest.clip_writer import ClipWriter, jpeg, mux
from monitor.ingest.packet_buffer import PacketBuffer
from monitor.ingest.packets import Coding, Packet, unix_time
from prodisc.errors import InputError
from prodisc.video.reading import read_frames
from tests.ingest.cameras import watching
from tests.service import rig
from tests.service.rig import pattern_video, wait_for


def play(mp4):
    with av.open(io.BytesIO(mp4)) as container:
        frames = list(container.decode(video=0))
    assert not any(frame.is_corrupt for frame in frames)
    # The first few stamps of a connection are wrong, until the camera's first clock report.
    assert all(one.time < other.time for one, other in pairwise(frames[8:]))
    return frames


def missed_clip(camera):
    clips, latest = [], camera.worker.latest
    ClipWriter("gate", camera.source.packet_buffer, clips.append).cut_missed_event(
        "id", latest.received, latest.frame
    )
    return clips[0]


def test_every_codec_gives_a_clip_of_its_own_frames_live_and_from_a_looped_file(server, tmp_path):
    kinds = {"h264": f"{rig.H264_B_FRAMES} -g 10", "hevc": rig.H265, "mjpeg": rig.MJPEG}
    kinds["mpeg4"] = "-c:v mpeg4 -g 10"
    with ExitStack() as stack:
        cameras = []
        for codec, options in kinds.items():
            video = pattern_video(tmp_path / f"{codec}.mp4", options, seconds=2)
            server.publish(codec, video)
            for source in (server.url(codec), video):
                cameras.append((codec, video, stack.enter_context(watching(source))))
        wait_for(lambda: all(len(camera.segments) >= 6 for *_, camera in cameras))
        clips = [(codec, video, missed_clip(camera)) for codec, video, camera in cameras]
    for codec, video, clip in clips:
        frames = play(clip.mp4)
        assert clip.codec == codec
        times = [frame.time for frame in frames]
        assert clip.seconds == pytest.approx(max(times) - min(times), abs=0.25), codec
        assert np.median(np.diff(times)) == pytest.approx(0.1, abs=0.01), codec
        assert len(frames) > 10, f"{codec}: more than one keyframe interval"
        originals = {frame.to_ndarray().tobytes() for frame in play(video.read_bytes())}
        assert all(frame.to_ndarray().tobytes() in originals for frame in frames), codec


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Twenty packets with B-frames, as they would arrive at 10 a second, and a frame."""
    path = tmp_path_factory.mktemp("clips") / "a.ts"
    pattern_video(path, f"{rig.H264_B_FRAMES} -g 10", seconds=2, size="64x48")
    with av.open(path) as container:
        coded = [packet for packet in container.demux() if packet.size]
        packets = [
            Packet(bytes(each), each.is_keyframe, float(each.pts * each.time_base), count / 10)
            for count, each in enumerate(coded)
        ]
    return packets, av.VideoFrame(64, 48)


def frame_times(mp4):
    with av.open(io.BytesIO(mp4)) as container:
        return sorted(frame.time for frame in container.decode(video=0))


def test_a_clip_keeps_the_cameras_timing(recording):
    mp4, _ = mux(Coding("h264"), *recording)
    assert [frame.time for frame in play(mp4)] == pytest.approx(np.arange(20) / 10)


_SMALL_JUMPS = st.integers(-100, 100).map(lambda steps: steps / 20)
_WILD_JUMPS = st.sampled_from([3600, -(2**32) / 90_000, math.inf, math.nan])


@given(st.integers(1, 19), _SMALL_JUMPS | _WILD_JUMPS)
def test_stamps_that_jump_or_wrap_break_no_clip(recording, start, jump):
    """Injected at the reader's interface."""
    packets, frame = recording
    jumped = packets[:start] + [replace(p, stamp=p.stamp + jump) for p in packets[start:]]
    mp4, seconds = mux(Coding("h264"), jumped, frame)
    assert len(set(frame_times(mp4))) == 20
    assert 1 < seconds < 4.5


def recorded(seconds, keyframe_every, size=100):
    reel, coding = PacketBuffer(), Coding("h264")
    for second in range(seconds):
        reel.record(coding, Packet(bytes(size), second % keyframe_every == 0, second, second))
    return reel


def span(found):
    return found and (found[1][0].received, found[1][-1].received)


def test_a_clip_starts_at_the_keyframe_before_the_time_asked_for():
    assert span(recorded(100, 4).cut(start=79, moment=89, end=95)) == (76, 95)


def test_the_packet_buffer_stays_bounded_however_rare_the_keyframes(monkeypatch):
    assert span(recorded(1000, 30).cut(0, 999, 999)) == (960, 999)
    monkeypatch.setattr(packet_buffer, "MAX_BYTES", 50_000)
    assert span(recorded(1000, 30, size=2000).cut(0, 999, 999)) == (990, 999)
    assert recorded(1000, 5000).cut(0, 999, 999) is None


def test_a_bit_rate_that_overflows_the_packet_buffer_gives_a_shorter_clip(recording, monkeypatch):
    packets, frame = recording
    monkeypatch.setattr(
        packet_buffer, "MAX_BYTES", 6 * sum(len(each.data) + 200 for each in packets)
    )
    reel, coding, clips = PacketBuffer(), Coding("h264"), []
    recorder = ClipWriter("gate", reel, clips.append)
    for count in range(600):
        now = count / 10
        reel.record(coding, replace(packets[count % 20], received=now))
        if now == 30:
            recorder.alert_opened("id", now, frame)
        recorder.send_due(now)
    [clip] = clips
    start = clip.started_at - unix_time(0)
    assert start < 26.1 < 35 < start + clip.seconds < 40


def test_a_turned_video_is_upright_in_its_snapshot(tmp_path, pattern):
    turned = rig.make_video(tmp_path / "a.mp4", "-i", pattern, "-c copy -metadata:s:v rotate=90")
    _, frame = next(read_frames(turned))
    assert cv2.imdecode(np.frombuffer(jpeg(frame, 160), np.uint8), 0).shape == (160, 120)


def test_a_clip_never_spans_two_connections():
    reel = recorded(20, 2)
    reel.record(Coding("hevc"), Packet(b"x", True, 0, 22))
    assert span(reel.cut(5, 15, 25)) == (4, 19)
    assert span(reel.cut(12, 22, 25)) == (22, 22)


def test_a_clip_in_another_codec_is_converted_for_browsers(tmp_path):
    frames = play(mp4 := as_h264(pattern_video(tmp_path / "a.mp4", rig.H265, seconds=1)))
    assert b"avc1" in mp4
    assert [frame.time for frame in frames] == pytest.approx(np.arange(10) / 10)
    (tmp_path / "b.mp4").write_bytes(mp4[:100])
    with pytest.raises(InputError, match=r"b\.mp4: could not be converted"):
        as_h264(tmp_path / "b.mp4")
