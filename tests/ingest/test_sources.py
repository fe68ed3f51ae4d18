"""A camera's worker against MediaMTX, up to the segments that it cuts."""

import signal
import socket
import threading
import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import psutil
import pytest

from monitor.health import Status
from monitor.ingest import decoding, network_source, streams
from monitor.ingest.packets import Coding
from monitor.ingest.rtsp_lockout import LockoutGuard
from monitor.messages import Tls
from prodisc.errors import InputError
from prodisc.video.reading import read_frames
from tests.ingest.cameras import assert_whole_and_steady, watching
from tests.service import rig
from tests.service.rig import MediaMtx, free_port, pattern_video, wait_for


def test_every_codec_and_rate_gives_whole_pictures_after_a_late_join(server, tmp_path):
    tone = "-f lavfi -i sine=d=4 -c:a aac"
    uneven = "-vf select=lt(mod(n\\,30)\\,15)+not(mod(n\\,6)) -fps_mode vfr"
    kinds = {
        "b-frames": (rig.H264_B_FRAMES, 30),
        "h265": (rig.H265, 12.5),
        "mjpeg": (rig.MJPEG, 5),
        "audio": (f"{tone} {rig.H264}", 10),
        "varying": (f"{uneven} {rig.H264}", 30),
    }
    for name, (codec, rate) in kinds.items():
        server.publish(name, pattern_video(tmp_path / f"{name}.mkv", codec, seconds=8, rate=rate))
    with ExitStack() as stack:
        for camera in [stack.enter_context(watching(server.url(name))) for name in kinds]:
            camera.next_segments(max(0, 4 - len(camera.segments)))
            assert_whole_and_steady(camera.segments[:4])
            assert not camera.source.losses.collect()


def test_after_a_change_of_size_the_segments_go_on_and_the_mask_still_fits(server, tmp_path):
    parts = [
        pattern_video(tmp_path / f"{n}.h264", codec, seconds=1, size=size)
        for n, (size, codec) in enumerate(
            [("320x240", rig.H264), ("176x100", rig.H264.replace("420p", "444p"))]
        )
    ]
    joined = tmp_path / "joined.h264"
    joined.write_bytes(b"".join(part.read_bytes() for part in parts) * 20)
    server.publish("cam", joined, loop=False)
    corner = [(0, 0), (0.25, 0), (0.25, 0.25), (0, 0.25)]
    with watching(server.url("cam"), ignore=[corner]) as camera:
        segments = camera.next_segments(5)
    assert_whole_and_steady(segments)
    assert all(np.ptp(segment.picture[:56, :56]) == 0 for segment in segments)


@pytest.mark.soak
def test_a_rare_keyframe_is_awaited_without_reconnecting(server, tmp_path):
    codec = f"{rig.H264} -g 450 -sc_threshold 0"
    server.publish("cam", pattern_video(tmp_path / "a.mp4", codec, seconds=30, rate=15))
    time.sleep(1)
    with watching(server.url("cam")) as camera:
        camera.wait_for_status(Status.WAITING)
        assert_whole_and_steady(camera.next_segments(2))
        assert not camera.source.losses.collect()


def test_damaged_frames_are_counted_and_not_cut(server, pattern):
    server.publish("cam", pattern, "-c copy -bsf:v noise=amount=if(key\\,0\\,50)")
    with watching(server.url("cam")) as camera:
        damaged = []
        wait_for(
            lambda: (
                damaged.append(camera.source.losses.collect().get("damaged_frames", 0))
                or sum(damaged) >= 15
            )
        )
        assert len(camera.segments) == 0


def test_stamps_that_jump_and_wrap_leave_the_segments_steady(server, pattern):
    """Injected at the reader's interface, since MediaMTX smooths such stamps away."""

    class Jumping(streams.OpenCvStream):
        def packets(self):
            shifts = (0, 3600, -5, -(2**32) / 90_000)
            for count, packet in enumerate(super().packets()):
                yield replace(packet, stamp=packet.stamp + shifts[count // 7 % len(shifts)])

    server.publish("cam", pattern)
    with watching(server.url("cam"), connect=lambda url, *_: Jumping.open(url)) as camera:
        assert_whole_and_steady(camera.next_segments(6))


def test_a_connection_that_gives_no_pictures_is_made_anew(server, pattern, monkeypatch):
    """Injected at the reader's interface: the first connection names another codec."""
    monkeypatch.setattr(network_source, "NO_PICTURE_SECONDS", 3)
    wrong = [Coding("hevc")]

    def connect(*arguments):
        stream = streams.open_stream(*arguments)
        stream.coding = wrong.pop() if wrong else stream.coding
        return stream

    server.publish("cam", pattern)
    with watching(server.url("cam"), connect=connect) as camera:
        assert_whole_and_steady(camera.next_segments(2))
        assert camera.source.losses.collect()["reconnects"]


def test_a_camera_says_why_it_is_offline_and_comes_back(tmp_path, pattern, monkeypatch):
    monkeypatch.setattr(streams, "READ_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(streams, "OPEN_TIMEOUT_SECONDS", 2)
    port = free_port()
    with watching(f"rtsp://127.0.0.1:{port}/cam") as camera:
        camera.wait_for_status(Status.UNREACHABLE)
        with MediaMtx(tmp_path, port=port, readTimeout="90s") as server:
            camera.wait_for_status(Status.NO_STREAM)
            server.publish("cam", pattern)
            before = camera.next_segments(1)
            server.process.send_signal(signal.SIGSTOP)
            camera.wait_for_status(Status.STALLED)
            camera.wait_for_status(Status.UNREACHABLE)  # It has now stalled in an open as well.
            server.process.send_signal(signal.SIGCONT)
            after = camera.next_segments(1)
    assert after[0].start - before[0].end >= 1, "an outage is a gap, and is not filled in"
    assert camera.source.losses.collect()["reconnects"] >= 3


def test_silent_cameras_do_not_hold_up_a_healthy_one(server, pattern):
    server.publish("cam", pattern)
    with ExitStack() as stack:
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        silent = [stack.enter_context(watching(f"rtsp://127.0.0.1:{port}/{n}")) for n in range(20)]
        stack.enter_context(watching(server.url("cam"))).next_segments(1)
        assert {camera.status for camera in silent} == {Status.CONNECTING}


def test_tcp_is_used_when_udp_is_offered(tmp_path, pattern):
    with MediaMtx(tmp_path, rtspTransports=["udp", "tcp"], **rig.free_udp_pair()) as server:
        server.publish("cam", pattern)
        with watching(server.url("cam")):
            assert server.wait_for_log(r"is reading from path 'cam', with (\w+)") == ["TCP"]


def test_removing_fifty_cameras_leaks_no_thread_or_descriptor(server, pattern):
    server.publish("cam", pattern)
    threads, descriptors = threading.active_count(), psutil.Process().num_fds()
    for _ in range(5):
        with ExitStack() as stack:
            cameras = [stack.enter_context(watching(server.url("cam"))) for _ in range(10)]
            wait_for(lambda: cameras[0].status is not Status.CONNECTING)  # noqa: B023
    wait_for(lambda: threading.active_count() <= threads, "threads to end")
    wait_for(lambda: psutil.Process().num_fds() <= descriptors, "descriptors to close")


def test_slow_decoding_skips_ahead_and_counts_what_it_dropped(server, pattern, monkeypatch):
    monkeypatch.setattr(network_source, "MAX_DELAY_SECONDS", 0.5)
    server.publish("cam", pattern)
    streams.configure_readers()
    source = network_source.NetworkSource(server.url("cam"), Tls(), LockoutGuard())
    pictures = source.pictures()
    first = next(pictures)
    time.sleep(2)
    second = next(pictures)
    pictures.close()
    assert second.after_gap
    assert second.time - first.time >= 1.4
    assert source.losses.collect()["dropped_segments"] >= 2


def test_a_camera_that_gets_no_core_is_overloaded_until_it_does(server, pattern, monkeypatch):
    cores = threading.Semaphore(0)
    monkeypatch.setattr(decoding, "_CORES", cores)
    server.publish("cam", pattern)
    with watching(server.url("cam")) as camera:
        camera.wait_for_status(Status.OVERLOADED)
        assert not camera.segments
        cores.release()
        assert_whole_and_steady(camera.next_segments(3)[1:])
        assert camera.source.losses.collect()["dropped_segments"]


def test_a_picture_past_the_limit_is_refused_by_that_name(server, tmp_path):
    huge = "-f lavfi -i color=s=8208x8208:r=5:d=0.2 -c:v libx264 -preset ultrafast -threads 1"
    server.publish("cam", rig.make_video(tmp_path / "huge.mp4", huge))
    with watching(server.url("cam")) as camera:
        camera.wait_for_status(Status.TOO_LARGE)
    with pytest.raises(InputError, match="8192 x 8192"):
        next(read_frames(tmp_path / "huge.mp4"))


def test_a_file_loops_at_its_own_speed(tmp_path):
    began = time.monotonic()
    with watching(pattern_video(tmp_path / "short.mp4", seconds=0.5)) as camera:
        assert_whole_and_steady(camera.next_segments(3))
    assert time.monotonic() - began >= 1.5
