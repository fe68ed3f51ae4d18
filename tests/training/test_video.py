import numpy as np
import pytest

from prodisc.errors import InputError
from prodisc.video.reading import open_video, picture_at, read_frames
from tests.service import rig
from tests.training.making import make_video


def times(path):
    return [time for time, _ in read_frames(path)]


@pytest.mark.parametrize("name", ["a.mp4", "é 100%d.mkv", "a:b.mov", "a.avi", "a.ts", "a.h264"])
def test_every_container_gives_the_same_times(tmp_path, name):
    path = make_video(tmp_path / name, seconds=3)
    np.testing.assert_allclose(times(path), np.arange(30) / 10, atol=1e-3)


def test_recordings_joined_end_to_end_lose_no_time(tmp_path):
    path = make_video(tmp_path / "a.ts", seconds=3)
    path.write_bytes(path.read_bytes() * 2)
    np.testing.assert_allclose(times(path), np.arange(60) / 10, atol=1e-3)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_file_cut_short_is_not_taken_for_a_short_video(tmp_path, name):
    options = {"movflags": "faststart"} if name.endswith(".mp4") else None
    path = make_video(tmp_path / name, seconds=60, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"cut short|damaged"):
        times(path)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *((name, rig.H264) for name in ("a.ts", "a.m2ts", "a.flv", "a.h264")),
        ("h265.ts", rig.H265),
        ("a.mpg", "-r 25"),
        ("a.wmv", ""),
    ],
)
def test_a_file_that_states_no_length_is_named_when_cut_and_can_be_rescued(tmp_path, name, codec):
    path = rig.pattern_video(tmp_path / name, codec)
    whole = len(times(path))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3 + 1])
    with pytest.raises(InputError, match="cut short"):
        times(path)
    if name.endswith("ts"):
        assert 0 < len(times(rig.make_video(tmp_path / "new.mkv", "-i", path, "-c copy"))) < whole


def test_cover_art_is_not_a_video(tmp_path):
    art = rig.make_video(tmp_path / "art.jpg", "-f lavfi -i testsrc2 -frames 1")
    cover = "-map 0 -map 1 -c:v copy -disposition:v attached_pic"
    song = rig.make_video(tmp_path / "a.m4a", "-f lavfi -i sine=d=3 -i", art, cover)
    with pytest.raises(InputError, match="only cover art"):
        times(song)


@pytest.mark.parametrize("spoilt", [1, 20])
def test_the_odd_bad_frame_is_passed_over_aloud_but_many_are_an_error(tmp_path, caplog, spoilt):
    path = make_video(tmp_path / "a.mp4", seconds=5)
    with open_video(path) as container:
        places = [packet.pos for packet in container.demux() if packet.size]
    with path.open("r+b") as file:
        for place in places[-spoilt:]:
            file.seek(place)
            file.write(b"\x7f" * 4)
    if spoilt == 1:
        assert len(times(path)) == 49
        assert "passed over 1 frames" in caplog.text
    else:
        with pytest.raises(InputError, match="damaged: 20 frames"):
            times(path)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
def test_a_picture_is_found_by_its_time(tmp_path, name):
    path = make_video(tmp_path / name, seconds=50)
    for time, column in ((0, 0), (47, 470 % 84), (999, 499 % 84)):
        assert (picture_at(path, time)[14, :, 0] > 200).argmax() == pytest.approx(column, abs=1)
