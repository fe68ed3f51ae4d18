from hypothesis import given
from hypothesis import strategies as st

from monitor.watcher.alert_tracker import MARGIN_SECONDS, CalmSampler


@given(st.lists(st.sampled_from([0.5, 0.5, 0.5, 4, 40, None]), max_size=30))
def test_calm_stretches_are_consecutive_and_well_away_from_any_alert(script):
    sampler, now, alerts, stretches = CalmSampler(), 0, [], []
    for step in [*script, *[0.5] * 6]:
        if step is None:
            alerts.append(now)
            sampler.disturb(now)
            continue
        for gap in [step, *[0.5] * 60]:
            now += gap
            stretches += filter(None, [sampler.step(now, now)])
    assert stretches
    for times in stretches:
        assert times == [times[0] + n / 2 for n in range(60)]
        assert not any(times[0] - MARGIN_SECONDS < at < times[-1] + MARGIN_SECONDS for at in alerts)


def test_a_calm_camera_gives_its_first_stretch_soon_and_then_four_an_hour():
    sampler = CalmSampler()
    sent = [n / 2 for n in range(1, 7200) if sampler.step(n / 2, None)]
    assert (sent[0], len(sent)) == (90, 4)
