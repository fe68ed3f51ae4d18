"""The picture's true shape and rotation, for the detector and for people."""

import io

import av
import cv2
import numpy as np

from monitor.hub.api import as_h264
from monitor.ingest.clip_writer import jpeg, mux
from monitor.ingest.packets import Packet, Unboxer
from prodisc.video.reading import picture_at, read_frames
from tests.ingest.cameras import watching
from tests.ingest.test_clip_writer import missed_clip, play
from tests.service import rig


def snapshot(frame):
    return cv2.imdecode(np.frombuffer(jpeg(frame), np.uint8), cv2.IMREAD_COLOR_RGB)


def shown_by_a_player(mp4, folder):
    (folder / "clip.mp4").write_bytes(mp4)
    square = "-frames 1 -vf scale=iw*sar:ih"
    still = rig.make_video(folder / "still.png", "-i", folder / "clip.mp4", square)
    return cv2.imread(still, cv2.IMREAD_COLOR_RGB)


def pictures_for_people(camera, folder):
    """The snapshot, the clip as it is downloaded, and the clip as the console plays it."""
    camera.next_segments(2)
    clip = shown_by_a_player(missed_clip(camera).mp4, folder)
    converted = shown_by_a_player(as_h264(folder / "clip.mp4"), folder)
    return snapshot(camera.worker.latest.frame), clip, converted


def test_a_rotated_camera_is_upright_for_the_detector_and_for_people(server, tmp_path):
    scene = "-f lavfi -i smptebars=s=320x240:r=10:d=2"
    upright = picture_at(rig.make_video(tmp_path / "up.mp4", scene, rig.H264), 0)
    sideways = rig.make_video(tmp_path / "side.mp4", scene, "-vf transpose=cclock", rig.H264)
    server.publish("cam", sideways)
    for source in (server.url("cam"), sideways):
        with watching(source, rotate=90) as camera:
            for picture in pictures_for_people(camera, tmp_path):
                assert cv2.absdiff(picture, upright).mean() < 8
        squashed = cv2.resize(upright, (224, 224))
        assert cv2.absdiff(camera.segments[0].picture, squashed).mean() < 8
        assert cv2.absdiff(camera.segments[0].second_look()[0], squashed).mean() < 8


def test_a_rotation_adds_to_the_one_in_the_file(tmp_path, pattern):
    turned = rig.make_video(tmp_path / "a.mp4", "-i", pattern, "-c copy -metadata:s:v rotate=90")
    np.testing.assert_array_equal(picture_at(turned, 0, rotate=90), picture_at(pattern, 0))


def test_an_analogue_recorders_picture_has_its_true_shape(server, tmp_path):
    video = rig.pattern_video(tmp_path / "a.mp4", f"-vf setsar=32/11 {rig.H265}", size="352x576")
    server.publish("cam", video)
    with watching(server.url("cam")) as camera:
        pictures = pictures_for_people(camera, tmp_path)
    pictures += (snapshot(next(read_frames(video))[1]), picture_at(video, 0))
    assert {picture.shape for picture in pictures} == {(576, 1024, 3)}


def test_an_h265_clip_is_tagged_for_apples_players_and_may_change_its_size(tmp_path):
    packets = []
    for size in ("320x240", "176x96"):
        video = rig.pattern_video(tmp_path / f"{size}.mp4", rig.H265, seconds=2, size=size)
        with av.open(video) as container:
            unboxer, start = Unboxer(container.streams.video[0]), len(packets) / 10
            for stored in container.demux():
                for data, is_keyframe, stamp in unboxer.unbox(stored):
                    packets.append(Packet(data, is_keyframe, start + stamp, len(packets) / 10))
    mp4, _ = mux(unboxer.coding, packets, av.VideoFrame(320, 240))
    assert av.open(io.BytesIO(mp4)).streams.video[0].codec_context.codec_tag == "hvc1"
    assert len(play(mp4)) == len(packets)
