import errno
import logging
import socket
import stat
from pathlib import Path

import pytest

from monitor.web import alerts, cameras, login
from monitor.web.server import MAX_BODY_BYTES, MAX_CONNECTIONS, MAX_HEAD_BYTES
from prodisc.errors import InputError
from tests.web.rig import PASSWORD, Site, form_token, send_form


def log_in(client, password=PASSWORD, **options):
    return client.post("/login", data={"password": password}, **options)


def test_no_page_picture_or_form_works_without_a_login(site):
    id, stranger = site.alert("gate", clip=b"a clip"), site.visitor()
    routes = [route for each in (cameras, alerts) for route in each.router.routes]
    assert routes
    for route in routes:
        [method] = route.methods
        answer = stranger.request(method, route.path.format(alert_id=id) + "?name=gate")
        assert answer.next_request.url.path == "/login", route.path
    assert not site.commands
    assert stranger.get("/docs").status_code == stranger.get("/openapi.json").status_code == 404


def test_the_first_start_makes_a_private_password_and_logs_only_where(tmp_path, caplog):
    caplog.set_level(logging.INFO, "monitor")
    path = tmp_path / "prodisc-data" / "console-password"
    with Site(tmp_path, console_password=None) as site:
        password = path.read_text()
        assert log_in(site.visitor(), "").status_code == 403
        site.operator(password)
    with Site(tmp_path, console_password=None) as site:
        site.operator(password)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert str(path) in caplog.text
    assert password.strip() not in caplog.text


def test_a_password_file_saved_on_windows_works_and_an_unusable_one_is_refused(tmp_path):
    path = tmp_path / "console-password"
    path.write_bytes("\ufeffCafé password\r\n".encode())
    assert login.stored_password(tmp_path) == "Café password"
    for content in (b"\n", b"short", b"two long\nlines", "a password".encode("utf-16")):
        path.write_bytes(content)
        with pytest.raises(InputError, match="console-password: must be one readable line"):
            login.stored_password(tmp_path)


def test_a_first_start_on_a_full_disk_says_how_to_get_a_password(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(InputError, match=r"No space left.*set `console_password`"):
        login.stored_password(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_session_outlives_a_restart_but_not_a_logout_or_a_new_password(tmp_path):
    with Site(tmp_path) as site:
        staying, leaving = site.operator(), site.operator()
        kept, ended = dict(staying.cookies), dict(leaving.cookies)
        send_form(leaving, "/logout")
    stored = (tmp_path / "prodisc-data" / "console-sessions.json").read_text()
    assert not any(secret in stored for secret in [PASSWORD, *kept.values()])
    with Site(tmp_path) as site:
        assert site.visitor(cookies=kept).get("/").status_code == 200
        assert site.visitor(cookies=ended).get("/").status_code == 303
        site.reload(console_password="another password")
        assert site.visitor(cookies=kept).get("/").status_code == 303
        site.operator("another password")


def test_sessions_end_with_age_and_a_damaged_file_only_logs_people_out(tmp_path):
    (tmp_path / "console-sessions.json").write_text('{"version": 1, "en')
    sessions = login.Sessions(tmp_path)
    token = sessions.begin(PASSWORD, 0)
    assert sessions.is_valid(token, PASSWORD, login.SESSION_SECONDS - 1)
    assert not sessions.is_valid(token, PASSWORD, login.SESSION_SECONDS)


def test_the_cookie_is_hidden_from_scripts_and_is_secure_behind_https(site):
    plain = log_in(site.visitor()).headers["Set-Cookie"]
    assert "HttpOnly" in plain and "SameSite=lax" in plain and "Secure" not in plain
    behind_https = log_in(site.visitor(), headers={"Origin": "https://ops.example"})
    assert "Secure" in behind_https.headers["Set-Cookie"]


def test_too_many_wrong_passwords_stop_logins_but_not_sessions(site, operator):
    guesser = site.visitor()
    for _ in range(login.GUESSES_PER_ADDRESS):
        assert log_in(guesser, "wrong").status_code == 403
    refusal = log_in(guesser)
    assert refusal.status_code == 429
    assert 0 < int(refusal.headers["Retry-After"]) <= login.GUESS_SECONDS
    assert operator.get("/").status_code == 200
    colleague = {"X-Forwarded-For": "192.0.2.7"}  # as a proxy on this machine names them
    assert log_in(site.visitor(), headers=colleague).status_code == 303


def test_guesses_from_many_addresses_add_up_and_are_forgiven_in_time():
    guesses = login.Guesses()
    for number in range(login.GUESSES_IN_ALL):
        assert not guesses.wait("new", number)
        guesses.wrong(f"address {number}", number)
    assert guesses.wait("new", 200) == login.GUESS_SECONDS - 200
    assert not guesses.wait("new", login.GUESS_SECONDS)


def test_a_form_needs_its_own_sessions_token_and_its_own_site(site, operator):
    id = site.alert("gate")
    for token, headers in [
        ("", {}),
        ("ü", {}),
        (form_token(site.operator()), {}),
        (form_token(operator), {"Sec-Fetch-Site": "cross-site"}),
        (form_token(operator), {"Sec-Fetch-Site": "same-site"}),
    ]:
        for path in (f"/alerts/{id}", "/missed?name=gate", "/logout"):
            answer = operator.post(path, data={"token": token, "choice": "real"}, headers=headers)
            assert answer.status_code == 403
    assert site.hub.store.alerts.get(id).verdict is None


def test_a_login_leads_on_to_the_page_that_was_asked_for_and_never_elsewhere(site):
    visitor = site.visitor()
    login_page = visitor.get("/camera?name=a%2Fb").next_request.url
    arrival = visitor.post(login_page, data={"password": PASSWORD}).next_request.url
    assert arrival == f"{site.url}/camera?name=a%2Fb"
    for elsewhere in ("//x.example", "https://x.example", "/\\x.example", "../x", "?\r\nX: y"):
        assert log_in(visitor, params={"next": elsewhere}).next_request.url == f"{site.url}/"


def test_oversized_requests_are_refused(site):
    visitor, form = site.visitor(), {"Content-Type": "application/x-www-form-urlencoded"}
    assert log_in(visitor, "x" * MAX_BODY_BYTES).status_code == 413
    unannounced = iter([b"x" * MAX_BODY_BYTES, b"x"])
    assert visitor.post("/login", content=unannounced, headers=form).status_code == 413
    with socket.create_connection(("127.0.0.1", visitor.base_url.port), timeout=30) as connection:
        connection.sendall(b"GET /".ljust(MAX_HEAD_BYTES + 1, b"x"))
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_silent_connections_neither_pile_up_nor_lock_an_operator_out(site):
    address = ("127.0.0.1", site.visitor().base_url.port)
    oldest, *_ = (
        site.enter_context(socket.create_connection(address, timeout=30))
        for _ in range(MAX_CONNECTIONS)
    )
    assert site.operator().get("/").status_code == 200
    assert oldest.recv(1) == b""


def test_every_answer_carries_the_content_security_policy(site, operator):
    for path in ("/", "/login", "/nowhere", "/picture?name=gate", "/static/live.js"):
        policy = operator.get(path).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy


def test_a_taken_address_is_a_clear_error(site, tmp_path_factory):
    with pytest.raises(InputError, match="set `console`"):
        Site(tmp_path_factory.mktemp("second"), console=site.url.removeprefix("http://"))
