"""The console in Chromium. Each test also fails on a script error or a breach of the policy."""

import pytest
import yaml
from selenium.webdriver import ActionChains, Keys

from monitor import messages
from monitor.health import Status
from monitor.store import Verdict
from prodisc.settings import CameraSettings
from tests.service.rig import H264, H265, make_video, pattern_video
from tests.web.rig import Browser, Site

CAMERAS = {"gate": {"ignore": [[[0, 0], [0.5, 0], [0, 0.5]]]}, "<b>": {}, "W" * 100: {}}
PLAYED = "return document.querySelector('video')?.currentTime"


@pytest.fixture(scope="module")
def chromium():
    with Browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def picture(tmp_path_factory):
    path = tmp_path_factory.mktemp("picture") / "picture.jpg"
    return make_video(path, "-f lavfi -i testsrc2=s=640x360 -frames:v 1").read_bytes()


@pytest.fixture
def site(tmp_path, picture):
    with Site(tmp_path, CAMERAS, picture) as site:
        yield site


@pytest.fixture
def browser(chromium, site):
    chromium.resize(1366, 900)
    yield chromium
    chromium.get("about:blank")
    assert not [line for line in chromium.get_log("browser") if line["source"] != "network"]


def test_alerts_are_judged_one_key_each_and_a_false_alarm_teaches_its_camera(site, browser):
    first, second = site.alert("gate"), site.alert("<b>", end=False)
    browser.log_in(f"{site.url}/alerts")
    for key, arrival in [("v", f"/{second}"), ("f", f"/{first}"), ("r", "/alerts?judged")]:
        browser.press(key)
        browser.arrives_at(arrival)
    assert "gate" in browser.texts("[role=status]")[0]
    alerts = site.hub.store.alerts
    assert (alerts.get(first).verdict, alerts.get(second).verdict) == (Verdict.REAL, Verdict.FALSE)
    assert alerts.get(second).reason == "false alarm"
    taught = [each for each in site.commands if isinstance(each, messages.FalseAlarm)]
    assert [(each.camera, each.id) for each in taught] == [("<b>", second)]


@pytest.mark.parametrize(
    ("codec", "options"), [("h264", H264), ("hevc", H265)], ids=["h264", "h265"]
)
def test_a_clip_appears_on_the_open_page_and_plays(site, browser, tmp_path, codec, options):
    clip = pattern_video(tmp_path / "clip.mp4", options, seconds=2).read_bytes()
    id = site.alert("gate", end=False)
    started_at = site.hub.store.alerts.get(id).started_at
    browser.log_in(f"{site.url}/alerts/{id}")
    assert "still being recorded" in browser.texts("#clip")[0]
    site.hub.handle(messages.Clip("gate", id, started_at - 1, 2, codec, clip))
    browser.until(lambda: browser.execute_script(PLAYED))


def test_the_wall_follows_the_cameras_keeps_focus_and_says_when_it_is_not_live(site, browser):
    browser.log_in(site.url)
    tile = browser.one("#camera-gate")
    browser.execute_script("arguments[0].focus()", tile)
    site.hub.handle(messages.Health("gate", Status.STALLED))
    site.score("<b>", 0.93)
    site.alert("<b>", "<i>smoke</i>", end=False)
    browser.until(lambda: browser.texts(".tile h2")[:2] == ["<b>", "gate"])
    assert browser.texts(".tile")[0].split() == ["Alert", "<b>", "0.93", "<i>smoke</i>"]
    assert "Offline: stalled" in tile.text
    assert browser.switch_to.active_element == tile
    image = browser.one(".tile img")
    browser.until(lambda: "&at=" in image.get_property("currentSrc"))
    browser.until(lambda: not browser.one("#stale").is_displayed())
    site.close()
    browser.until(browser.one("#stale").is_displayed)


def test_a_mask_drawn_by_pointer_and_by_keyboard_is_valid_yaml(site, browser):
    site.score("gate", 0.1)
    browser.log_in(f"{site.url}/camera?name=gate")
    mask = browser.one("#mask")
    width, height = mask.size["width"], mask.size["height"]
    clicks = ActionChains(browser, duration=0)
    for x, y in [(0.25, 0.25), (0.99, 0.25), (0.75, 0.75), (0.25, 0.25)]:
        clicks.move_to_element_with_offset(mask, (x - 0.5) * width, (y - 0.5) * height).click()
    clicks.perform()
    browser.press(" ", Keys.RIGHT, " ", Keys.RIGHT, " ", Keys.BACKSPACE, Keys.UP, " ", Keys.ENTER)
    text = browser.one("#mask-yaml").get_property("value")
    kept, clicked, typed = CameraSettings(**yaml.safe_load(text)).ignore
    assert kept == ((0, 0), (0.5, 0), (0, 0.5))
    assert sum(clicked, ()) == pytest.approx((0.25, 0.25, 1, 0.25, 0.75, 0.75), abs=0.005)
    assert sum(typed, ()) == pytest.approx((0.75, 0.75, 0.76, 0.75, 0.77, 0.74), abs=0.005)


def test_the_editor_draws_privacy_masks_and_zones_and_says_that_ignore_hides_nothing(site, browser):
    site.score("gate", 0.1)
    browser.log_in(f"{site.url}/camera?name=gate")
    assert browser.texts(".legend")[0].startswith("ignore hides nothing")
    for kind in ("privacy", "zones"):
        browser.one(f"#mask-kind [value={kind}]").click()
        if kind == "zones":
            browser.one("#mask-zone").send_keys("no")  # Unquoted, YAML would read it as false.
        browser.one("#mask").send_keys(" ", Keys.RIGHT, " ", Keys.UP, " ", Keys.ENTER)
    assert yaml.safe_load(browser.one("#mask-yaml").get_property("value")) == {
        "ignore": CAMERAS["gate"]["ignore"],
        "privacy": [[[0.5, 0.5], [0.51, 0.5], [0.51, 0.49]]],
        "zones": {"no": [[0.51, 0.49], [0.52, 0.49], [0.52, 0.48]]},
    }


def test_every_page_fits_a_narrow_phone(site, browser):
    name = "W" * 100
    site.score(name, 0.5)
    id = site.alert(name, "long " * 40)
    browser.resize(340, 700, is_phone=True)
    browser.log_in(site.url)
    for path in ("/", "/alerts", f"/alerts/{id}", f"/camera?name={name}", "/login"):
        browser.get(site.url + path)
        assert browser.execute_script("return document.documentElement.scrollWidth") == 340, path
