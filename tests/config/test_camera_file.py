import logging
import os
import ssl
import subprocess
import sys
from urllib.parse import quote, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.config import load_config
from monitor.config.addresses import stream_address
from monitor.logs import RedactingFormatter
from prodisc.errors import InputError
from tests.service.rig import ROOT, certificate, monitor_command, write_config

GATE = "cameras:\n  gate:\n    url: rtsp://gate.example/1\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "cams.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path)

    return load


def test_a_certificate_is_read_as_pem_or_der_and_its_key_stays_behind(load, tmp_path):
    pem = certificate(tmp_path / "a.crt").read_text()
    (tmp_path / "both.pem").write_text((tmp_path / "a.key").read_text() + pem, newline="\r\n")
    (tmp_path / "a.cer").write_bytes(der := ssl.PEM_cert_to_DER_cert(pem))
    for name in ("a.crt", "both.pem", "a.cer"):
        tls = load(f"{GATE}    tls_ca: {name}\n").cameras["gate"].tls
        assert tls.verify and ssl.PEM_cert_to_DER_cert(tls.authorities) == der
    with pytest.raises(InputError, match="keep one"):
        load(f"{GATE}    tls_ca: a.crt\n    tls_verify: false\n")


def test_the_smallest_file_gets_defaults(load, tmp_path):
    config = load(GATE)
    assert (config.listen.host, config.listen.port) == ("127.0.0.1", 8470)
    assert config.data_dir == tmp_path / "prodisc-data"
    assert config.cameras["gate"].threshold is None


def test_the_example_is_valid(monkeypatch):
    monkeypatch.setenv("GATE_PASSWORD", "a#b: c")
    config = load_config(ROOT / "configs/cameras.example.yaml")
    assert config.cameras["gate"].source == "rtsp://viewer:a%23b%3A%20c@gate.example/stream2"
    assert config.cameras["gate"].ignore == (((0, 0), (0.3, 0), (0.3, 0.1), (0, 0.1)),)


def test_a_cameras_own_threshold_wins(load):
    config = load(f"threshold: 0.6\n{GATE}  yard: {{url: 'rtsp://yard.example', threshold: .9}}")
    assert [config.cameras[name].settings(0).threshold for name in config.cameras] == [0.6, 0.9]


@pytest.mark.parametrize("text", ["01", "no", "Café 2", "0123", "1e3", "null", "12:30", "pa$$word"])
def test_names_and_passwords_stay_as_typed(load, text):
    config = load(f"{GATE.replace('gate:', text + ':')}    username: u\n    password: {text}\n")
    assert config.cameras[text].password.get_secret_value() == text
    config = load(f"{GATE}notify:\n  - webhook: http://a.example\n    secret: {text}\n")
    assert config.notify[0].secret.get_secret_value() == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    text = GATE + "    watch: [a café on fire]\n"
    assert load(text.replace("\n", "\r\n").encode(encoding)) == load(text)


def test_cameras_can_share_keys_through_an_anchor(load):
    config = load(
        "cameras:\n  a: &a {url: 'rtsp://nvr.example/1', username: u, password: p}\n"
        "  b: {url: 'rtsp://nvr.example/2', <<: *a}"
    )
    assert config.cameras["b"].source == "rtsp://u:p@nvr.example/2"


def test_paths_start_at_the_file(load, tmp_path):
    (tmp_path / "a.mp4").touch()
    assert load("cameras: {a: {url: a.mp4}}").cameras["a"].source == tmp_path / "a.mp4"


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "cameras: is missing"),
        ("cameras:\n  gate:\n", 2, "url: is missing"),
        ("cameras:\n  gate: rtsp://u:MARKED@gate.example\n", 2, "key: value"),
        ("cameras:\n  rtsp://u:MARKED@gate.example:\n", 2, "cannot be an address"),
        (GATE + "    treshold: 0.5\n", 4, "did you mean `threshold`"),
        (GATE + "    threshold: 70\n", 4, "less than 1"),
        (GATE + "    threshold: nan\n", 4, "threshold"),
        (GATE + "    threshold: 0,7\n", 4, "such as 0.7"),
        (GATE + "    watch: fire\n", 4, "must be a list"),
        (GATE + "    ignore:\n      - [[0, 0], [1, 1], [0, 640]]\n", 5, "less than or equal to 1"),
        (GATE + "  gate:\n    url: rtsp://other.example\n", 4, "gate repeats line 2"),
        (GATE + "    password: ${NOT_SET_ANYWHERE}\n", 4, "NOT_SET_ANYWHERE is not set"),
        (GATE + "    password: ${UNSET:-MARKED}\n", 4, "no default"),
        (GATE + "    password: &MARKED 2\n", 4, "anchor that nothing uses"),
        (GATE + "      password MARKED\n", 3, "space in its path"),
        (GATE + "    rotate: 45\n", 4, "0, 90, 180 or 270"),
        (GATE + "    tls_ca: absent.pem\n", 4, "no such file"),
        (GATE + "    tls_ca: cams.yaml\n", 4, "holds no certificate"),
        (GATE + "    ignore: [[0, 0], [1, 0], [1, 1]]\n", 4, "list of polygons"),
        (GATE + "    ignore: [[[0, 0], [1, 0], [1, 1], [0, 1]]]\n", 4, "whole picture"),
        (GATE + "    ignore: [[[0,0], [1,0], [1,1]], [[0,0], [0,1], [1,1]]]\n", 4, "whole picture"),
        (GATE + "console_password: '        '\n", 4, "at least 8"),
        (GATE + "time_zone: UTC\narmed: [mon-fri, 08:00-18:00]\n", 5, "whether the hours"),
        ("cameras:\n  gate:\n    url: gate.example:554/u/MARKED\n", 3, "rtsp://"),
        (GATE + "    password: MARKED\n", 2, "no username"),
        *[(GATE + f"    password: {c}MARKED\n\n", 4, "quotes") for c in "#*&!@%'"],
        (GATE + "\tpassword: MARKED\n", 4, "not valid YAML"),
        (GATE + "model: gone.safetensors\n", 4, "no such file"),
        (GATE + "listen: 8470\n", 4, "host:port"),
        (GATE + "listen: café..example:8470\n", 4, "host:port"),
        (GATE + "device: tpu\n", 4, "auto, cpu"),
        (GATE + "notify:\n  - webhook: ops.example/MARKED\n", 5, "http://"),
        (
            GATE + "notify:\n  - webhook: http://a.example\n    mqtt: mqtt://b.example\n",
            5,
            "one of",
        ),
        (GATE + "notify:\n  - webhok: http://a.example/MARKED\n", 5, "did you mean `webhook`"),
        (GATE + "notify:\n  - http://a.example/MARKED\n", 5, "key: value"),
        (GATE + "notify:\n  - webhook:\n", 5, "one of"),
        (GATE + "notify: [{webhook: 'http://a.example', secret: ''}]", 4, "cannot be empty"),
        (GATE + "notify: [&a {webhook: 'http://a.example/MARKED'}, *a]", 4, "twice"),
        (GATE + "notify: [{mqtt: 'mqtt://u:1/MARKED@a.example'}]", 4, "%2F"),
        (GATE + "notify: [{webhook: 'http://u:1/MARKED@a.example'}]", 4, "%2F"),
        (GATE + "notify: [{mqtt: 'mqtt://a.example/site/#'}]", 4, "topic"),
        (GATE + "notify: [{apprise: 'pigeon://MARKED'}]", 4, "Apprise knows"),
        (GATE + "public_url: https://u:MARKED@cctv.example\n", 4, "cannot hold a login"),
        (GATE + "console_password: #MARKED\n", 4, "quotes"),
        (GATE + "console_password: MARKED\n", 4, "at least 8"),
        (GATE + "time_zone: new york\n", 4, "America/New_York"),
        (GATE + "time_zone: ../../etc/hostname\n", 4, "Europe/Berlin"),
        (GATE + "    armed: sat\n", 2, "add `time_zone`"),
        (GATE + "time_zone: UTC\narmed:\n  - mon\n  - 6pm-7am\n", 5, "24-hour clock"),
        (GATE + "    watch: [a dog]\n    watch_when: {a dog: sun}\n", 2, "keep one"),
        (GATE + "keep_days: 0\n", 4, "greater than 0"),
        (GATE + "keep_gb: 10 GB\n", 4, "plain number"),
        (GATE + "offline_after: nan\n", 4, "offline_after"),
        (GATE + "trial: maybe\n", 4, "true or false"),
        ("cameras: {a: {url: gone.mp4}}", 1, "no such file"),
        ("cameras: {a: {url: 'u:MARKED@gate.example/1'}}", 1, "rtsp://"),
        ("cameras: {a: {url: 'rtsp://u:MARKED/1@gate.example'}}", 1, "%2F"),
        ("cameras: {a: {url: 'rtsp://u:1/MARKED@gate.example'}}", 1, "%2F"),
        ("cameras: {a: {url: 'rtsp://g.example', password:MARKED}}", 1, "unknown key"),
        ("cameras: {a: {url: 'rtsp://g.example', password: a,MARKED}}", 1, "unknown key"),
        (GATE.encode() + b"# caf\xe9\n", 4, "UTF-8"),
        ("a: " + "[" * 100, 1, "nested deeper"),
        ("a: &a [*a]", 1, "nested deeper"),
        ("a: &a {<<: *a}", 1, "nested deeper"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_names_its_line_and_cause_and_no_secret(load, text, line, cause):
    with pytest.raises(InputError) as error:
        load(text)
    assert f"cams.yaml, line {line}: " in str(error.value)
    assert cause in str(error.value)
    assert "MARKED" not in str(error.value)


@pytest.mark.parametrize("cause", ["larger than", "counting aliases", "nest"])
def test_a_file_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path, cause):
    levels = [f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(12)]
    path = tmp_path / "cams.yaml"
    path.write_text("\n".join(["a0: &a0 x", *levels]) if "aliases" in cause else "[" * 1_000_000)
    if cause == "larger than":
        os.truncate(path, 2**32)
    capped = ["prlimit", f"--data={2**29}", "--cpu=30", *monitor_command(path), "--check"]
    result = subprocess.run(capped, capture_output=True, text=True, check=False)
    assert result.returncode > 0
    assert cause in result.stderr


@given(st.text(min_size=1))
def test_a_password_is_encoded_exactly_once(password):
    from_field = stream_address("rtsp://cam.example:554/a?b=c", "u", password)
    in_url = f"rtsp://u:{quote(password, safe='')}@cam.example:554/a?b=c"
    assert from_field == stream_address(in_url, None, None)
    assert unquote(urlsplit(from_field).password) == password


# With no variable in them, and with ends that differ, so that two cannot overlap in a line.
_SECRETS = st.text(st.characters(codec="utf-8", exclude_characters="{<")).map(
    "<MARKED{}MARKED>".format
)


@given(_SECRETS, _SECRETS)
def test_secrets_are_cut_from_tracebacks_and_other_loggers(tmp_path_factory, password, token):
    in_url = quote(token, safe="")
    camera = {"url": f"rtsp://g.example/?password={in_url}", "username": "u", "password": password}
    notify = [
        {"webhook": f"https://o.example/hooks/{in_url}"},
        {"mqtt": f"mqtt://u:{in_url}@b.example"},
    ]
    folder = tmp_path_factory.mktemp("secrets")
    config = load_config(write_config(folder, cameras={"gate": camera}, notify=notify))
    text = f"failed: {config.cameras['gate'].source}, {password}, {token}, POST /hooks/{in_url}"
    crash = {"name": "monitor.hub", "exc_info": (OSError, OSError(text), None)}
    for record in ({"name": "watcher", "msg": text}, crash):
        line = RedactingFormatter(config.secrets()).format(logging.makeLogRecord(record))
        assert "failed" in line
        assert "MARKED" not in line


@given(st.sampled_from(["rtsp://", "http://", "mqtt://", ""]), st.text("MARKED:/@?#[]%. 1\né"))
def test_any_address_is_taken_or_refused_without_being_quoted(scheme, rest):
    try:
        stream_address(f"{scheme}u:MARKED{rest}", None, None)
    except ValueError as error:
        assert "MARKED" not in str(error)


def test_check_and_the_hub_load_no_video_or_model_library(tmp_path):
    (tmp_path / "cams.yaml").write_text(GATE)
    check = monitor_command(tmp_path / "cams.yaml", "--check")[1:]
    for arguments in (check, ["-c", "import monitor.app"]):
        command = [sys.executable, "-X", "importtime", *arguments]
        run = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
        imported = {line.split()[-1] for line in run.stderr.splitlines()}
        assert "yaml" in imported
        assert not imported & {"torch", "cv2", "av"}
