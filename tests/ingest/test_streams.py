"""Each way of reaching a camera, and the cause that is named when it fails."""

import os
import re
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from hashlib import sha256

import av
import pytest

from monitor.config.addresses import stream_address
from monitor.health import Status
from monitor.ingest import streams
from monitor.ingest.packets import StreamError
from monitor.messages import Tls
from tests.ingest.cameras import Gateway, Recorder, WebCamera, assert_whole_and_steady, watching
from tests.service import rig
from tests.service.rig import MediaMtx, free_port, pattern_video

MULTIPART = {"Content-Type": "multipart/x-mixed-replace; boundary=frame"}


def assert_watched(*urls, **options):
    with ExitStack() as stack:
        for camera in [stack.enter_context(watching(url, **options)) for url in urls]:
            camera.next_segments(max(0, 3 - len(camera.segments)))
            assert_whole_and_steady(camera.segments[:3])
            assert not camera.source.losses.collect()


def failure(url, tls=None):
    streams.configure_readers()
    with pytest.raises(StreamError) as raised:
        streams.open_stream(url, tls or Tls(), may_fail=False)
    assert "MARKED" not in raised.value.detail
    return raised.value


def playing(video, options):
    """The body of a response that lasts as long as its reader."""

    def chunks():
        command = rig.ffmpeg("-re -stream_loop -1 -i", video, options, "-flush_packets 1 -")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, **pipes) as encoder:
            while chunk := encoder.stdout.read1():
                yield chunk

    return chunks


@pytest.fixture
def certificate(tmp_path):
    return rig.certificate(tmp_path / "camera.crt")


@pytest.fixture
def secure(tmp_path, pattern, certificate):
    """The address of a camera with a self-signed certificate and a login."""
    port = free_port()
    with MediaMtx(tmp_path, ("u", "MARKED"), **rig.tls_settings(port, certificate)) as server:
        server.publish("cam", pattern)
        yield f"rtsps://u:MARKED@127.0.0.1:{port}/cam"


def test_tls_works_with_a_certificate_that_is_given_or_trusted_or_not_checked(
    secure, certificate, monkeypatch, capfd
):
    assert_watched(secure, tls=Tls(authorities=certificate.read_text()))
    assert_watched(secure, tls=Tls(verify=False))
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))  # The system's store.
    assert_watched(secure)
    assert failure(secure.replace("MARKED", "MARKED2")).cause is Status.LOGIN_REFUSED
    assert "MARKED" not in "".join(capfd.readouterr())


def test_any_other_certificate_is_refused_with_its_fault(secure, certificate, tmp_path):
    another = Tls(authorities=rig.certificate(tmp_path / "another.crt").read_text())
    own = Tls(authorities=certificate.read_text())
    for error, fault in (
        (failure(secure), "self.signed"),
        (failure(secure, another), "self.signed"),
        (failure(secure.replace("127.0.0.1", "localhost"), own), "mismatch"),
    ):
        assert error.cause is Status.UNTRUSTED
        assert re.search(fault, error.detail)


def test_a_certificate_for_another_address_is_refused(tmp_path):
    elsewhere, port = rig.certificate(tmp_path / "a.crt", "IP:127.0.0.2"), free_port()
    trust = Tls(authorities=elsewhere.read_text())
    with MediaMtx(tmp_path, **rig.tls_settings(port, elsewhere)), WebCamera({}, elsewhere) as web:
        assert failure(f"rtsps://127.0.0.1:{port}/cam", trust).cause is Status.UNTRUSTED
        assert failure(web.url("cam"), trust).cause is Status.UNTRUSTED


def test_a_digest_login_with_sha_256_works_and_a_wrong_one_is_tried_once(server, pattern):
    """RFC 7616 without `qop`, as gortsplib's server checks it."""
    wrong = []

    def digest(*parts):
        return sha256(":".join(parts).encode()).hexdigest()

    def answer(request):
        text = request.decode()
        if given := dict(re.findall(r'(uri|response)="([^"]*)"', text)):
            asked = digest(text.split()[0], given["uri"])
            if given["response"] == digest(digest("u", "cam", "right"), "abc", asked):
                return None
            wrong.append(given)
        challenge = b'Digest realm="cam", nonce="abc", algorithm="SHA-256"'
        return b"401 Unauthorized\r\nWWW-Authenticate: " + challenge

    server.publish("cam", pattern)
    with Gateway(server, answer) as camera:
        assert_watched(camera.url("cam").replace("//", "//u:right@"))
        assert not wrong
        with watching(camera.url("cam").replace("//", "//u:wrong@")) as refused:
            refused.wait_for_status(Status.LOGIN_REFUSED)
        assert len(wrong) == 1


def test_a_long_login_works_or_its_limit_is_named_and_it_is_not_tried(server, pattern):
    fits, too_long = "пароль" * 5 + "!$&@+=:/ %41" * 3, "MARKED" * 21
    server.publish("cam", pattern)
    with Recorder(server, f"u:{fits}") as recorder:
        assert_watched(stream_address(recorder.url("cam"), "u", fits))
        error = failure(stream_address(recorder.url("cam"), "u", too_long))
    assert (error.cause, recorder.wrong) == (Status.REFUSED, [])
    assert "limit of 127 bytes" in error.detail


def test_udp_is_used_when_tcp_is_refused_with_any_status(tmp_path, pattern):
    def refusing(status):
        return lambda request: status if b"RTP/AVP/TCP" in request else None

    with ExitStack() as stack:
        server = MediaMtx(tmp_path, rtspTransports=["udp"], **rig.free_udp_pair())
        stack.enter_context(server).publish("cam", pattern)
        others = (b"400 Bad Request", b"500 Internal Server Error", b"551 Option not supported")
        gateways = [stack.enter_context(Gateway(server, refusing(each))) for each in others]
        assert_watched(*(each.url("cam") for each in (server, *gateways)))


@pytest.mark.parametrize("kind", ["tls", "udp"])
def test_a_camera_on_tls_or_udp_that_stalls_comes_back(
    kind, tmp_path, pattern, certificate, monkeypatch
):
    monkeypatch.setattr(streams, "READ_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(streams, "OPEN_TIMEOUT_SECONDS", 2)
    port = free_port()
    udp = {"rtspTransports": ["udp"], **rig.free_udp_pair()}
    settings = udp if kind == "udp" else rig.tls_settings(port, certificate)
    with MediaMtx(tmp_path, readTimeout="90s", **settings) as server:
        server.publish("cam", pattern)
        url = server.url("cam") if kind == "udp" else f"rtsps://127.0.0.1:{port}/cam"
        with watching(url, tls=Tls(verify=False)) as camera:
            camera.next_segments(1)
            server.process.send_signal(signal.SIGSTOP)
            camera.wait_for_status(Status.STALLED)
            camera.wait_for_status(Status.UNREACHABLE)
            server.process.send_signal(signal.SIGCONT)
            camera.next_segments(1)


def test_rtmp_is_watched_and_its_refusal_is_an_answer(tmp_path, capfd):
    sound = f"-f lavfi -i sine=d=4 -c:a aac {rig.H264_B_FRAMES} -g 10"
    address = f"127.0.0.1:{free_port()}"
    with MediaMtx(tmp_path, ("u", "MARKED"), rtmp=True, rtmpAddress=address) as server:
        server.publish("cam", pattern_video(tmp_path / "a.mp4", sound))
        server.publish("h265", pattern_video(tmp_path / "b.mp4", rig.H265))
        assert_watched(*(f"rtmp://{address}/{name}?user=u&pass=MARKED" for name in ("cam", "h265")))
        assert failure(f"rtmp://{address}/typo?user=u&pass=MARKED").cause is Status.TURNED_AWAY
    assert "MARKED" not in "".join(capfd.readouterr())


def test_flv_mpeg_ts_and_mjpeg_are_watched_over_http_and_https(pattern, certificate, capfd):
    pages = {
        "flv": (200, {"Content-Type": "video/x-flv"}, playing(pattern, "-c copy -f flv")),
        "ts": (200, {"Content-Type": "video/mp2t"}, playing(pattern, "-c copy -f mpegts")),
        "mjpeg": (200, MULTIPART, playing(pattern, f"{rig.MJPEG} -f mpjpeg -boundary_tag frame")),
    }
    with WebCamera(pages) as plain, WebCamera(pages, certificate) as secure:
        urls = (*map(plain.url, pages), secure.url("flv"))
        assert_watched(*urls, tls=Tls(authorities=certificate.read_text()))
        assert failure(secure.url("flv")).cause is Status.UNTRUSTED
    assert "MARKED" not in "".join(capfd.readouterr())


def test_mjpeg_over_http_is_timed_by_its_arrival(pattern):
    """It has no stamps, and those that FFmpeg makes up would run five times too slowly."""
    slow = playing(pattern, f"-r 5 {rig.MJPEG} -f mpjpeg -boundary_tag frame")
    with WebCamera({"cam": (200, MULTIPART, slow)}) as web:
        stream = streams.open_stream(web.url("cam"), Tls(), may_fail=False)
        packets = [packet for packet, _ in zip(stream.packets(), range(3), strict=False)]
        stream.close()
    assert [packet.stamp for packet in packets] == [packet.received for packet in packets]


def test_a_camera_whose_video_stops_while_its_sound_goes_on_is_stalled(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "READ_TIMEOUT_SECONDS", 0.5)
    video = pattern_video(
        tmp_path / "a.flv", f"-f lavfi -i sine=d=60 -c:a pcm_mulaw -ar 8000 {rig.H264}", 1
    )

    ended = []

    def trickle():
        with video.open("rb") as file:
            yield file.read(100_000)
            while chunk := file.read(2000):
                yield chunk
                time.sleep(0.1)
        ended.append(True)

    with WebCamera({"cam": (200, {}, trickle)}) as web:
        stream = streams.open_stream(web.url("cam"), Tls(), may_fail=False)
        with pytest.raises(StreamError) as raised:
            list(stream.packets())
        stream.close()
    assert raised.value.cause is Status.STALLED
    assert not ended


def test_a_camera_that_answered_is_never_unreachable(server, pattern, dead, monkeypatch):
    monkeypatch.setattr(streams, "OPEN_TIMEOUT_SECONDS", 2)
    page = (200, {"Content-Length": "19"}, lambda: [b"<html>Log in</html>"])
    server.publish("cam", pattern)

    def describing(status):
        return Gateway(server, lambda request: status if b"DESCRIBE" in request else None)

    with WebCamera({"": page}) as web, describing(b"") as mute, describing(b"299 Odd") as odd:
        causes = {
            web.url(""): Status.UNREADABLE,
            web.url("typo"): Status.NO_STREAM,
            web.url("", password="wrong"): Status.LOGIN_REFUSED,
            web.url("").replace("http", "https"): Status.DISCONNECTED,
            odd.url("cam"): Status.TURNED_AWAY,
            mute.url("cam"): Status.STALLED,
            **{
                f"{scheme}://{dead}/cam": Status.UNREACHABLE for scheme in ("rtsps", "rtmp", "http")
            },
        }
        assert {url: failure(url).cause for url in causes} == causes


def test_both_readers_follow_an_rtsp_redirect_and_keep_the_login_from_others(server, pattern):
    def answer(request):
        """As MediaMTX answers for a path whose source is `redirect`."""
        for name, target in ((b"/near", camera), (b"/far", other)):
            if name in request and b"DESCRIBE" in request:
                return f"301 Moved Permanently\r\nLocation: {target.url('cam')}".encode()
        return check(request)

    server.publish("cam", pattern)
    streams.configure_readers()
    with Recorder(server, "u:MARKED") as camera, Recorder(server, "u:another") as other:
        check, camera.answer = camera.answer, answer
        near, far = (camera.url(name).replace("//", "//u:MARKED@") for name in ("near", "far"))
        for stream in (streams.OpenCvStream.open(near), streams.PyAvStream(near, Tls())):
            assert next(stream.packets()).data
            stream.close()
        assert failure(far).cause is Status.LOGIN_REFUSED
    assert not any("MARKED" in login for login in other.wrong)


def test_an_rtsp_redirect_never_leaves_tls(tmp_path, pattern, certificate):
    port, trust = free_port(), Tls(authorities=certificate.read_text())
    secure, plain = f"rtsps://127.0.0.1:{port}", free_port()
    targets = {"same": f"{secure}/cam", "down": f"rtsp://127.0.0.1:{plain}/cam"}
    paths = {name: {"source": "redirect", "sourceRedirect": url} for name, url in targets.items()}
    settings = rig.tls_settings(port, certificate) | {"paths": paths | {"all_others": {}}}
    with (
        socket.create_server(("127.0.0.1", plain)) as trap,
        MediaMtx(tmp_path, **settings) as server,
    ):
        server.publish("cam", pattern)
        streams.open_stream(f"{secure}/same", trust, may_fail=False).close()
        streams.open_stream(server.url("same"), trust, may_fail=False).close()
        assert failure(f"{secure}/down", trust).cause is Status.TURNED_AWAY
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()


def test_no_redirect_or_playlist_opens_a_local_file(server, tmp_path):
    """A pipe, because its writer can tell whether anything has opened it."""
    os.mkfifo(private := tmp_path / "private.ts")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nfile://{private}\n#EXT-X-ENDLIST\n"
    pages = {
        "moved": (302, {"Location": f"file://{private}"}, list),
        "list.m3u8": (200, {"Content-Type": "application/x-mpegurl"}, lambda: [playlist.encode()]),
        "list.ffconcat": (200, {}, lambda: [f"ffconcat version 1.0\nfile {private}\n".encode()]),
    }
    moved = f"302 Moved\r\nLocation: file://{private}".encode()
    held = os.open(private, os.O_RDWR)
    os.write(held, b"unread")
    with WebCamera(pages) as web, Gateway(server, lambda _: moved) as gateway:
        for url in (*map(web.url, pages), gateway.url("cam")):
            assert failure(url).cause.is_offline
    os.set_blocking(held, False)
    assert os.read(held, 100) == b"unread"
    os.close(held)


def test_a_web_proxy_for_the_site_is_not_used_for_cameras(secure, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("http_proxy", address := f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.delenv("no_proxy", raising=False)
        assert_watched(secure, tls=Tls(verify=False))
    assert os.environ["http_proxy"] == address


def test_h265_with_a_malformed_sei_on_its_keyframes_is_watched(server, tmp_path):
    whole = pattern_video(tmp_path / "whole.mp4", f"{rig.H265}:bframes=0:open-gop=0")
    sei = b"\x4e\x01\xe5\xf0\x00\x00\x1a\x00\x80"  # It claims 240 bytes, and has four.
    with av.open(whole) as source, av.open(tmp_path / "sei.mp4", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda each: each.size, source.demux()):
            extra = len(sei).to_bytes(4) + sei if packet.is_keyframe else b""
            copy = av.Packet(extra + bytes(packet))
            for name in ("pts", "dts", "duration", "time_base", "is_keyframe"):
                setattr(copy, name, getattr(packet, name))
            copy.stream = stream
            target.mux(copy)
    server.publish("cam", tmp_path / "sei.mp4")
    assert_watched(server.url("cam"))


def test_h265_with_a_cut_parameter_set_in_its_description_is_watched(server, tmp_path):
    def cut(data):
        """Spaces keep the length that the header states."""
        return re.sub(rb"(sprop-sps=.{24})([^;\r]*)", lambda m: m[1] + b" " * len(m[2]), data)

    server.publish("cam", pattern_video(tmp_path / "a.mp4", f"{rig.H265}:repeat-headers=1"))
    with Gateway(server, rewrite=cut) as camera:
        assert_watched(camera.url("cam"))
