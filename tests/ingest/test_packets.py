import re
import time

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.ingest.decoding import Decoder
from monitor.ingest.packets import MAX_DRIFT_SECONDS, Coding, Packet, StreamClock, Unboxer


def test_the_clock_follows_good_stamps_through_bursts():
    clock = StreamClock()
    times = [clock.time(500 + n / 10, received=n // 30 * 3) for n in range(100)]
    assert times == pytest.approx([n / 10 for n in range(100)])


@pytest.mark.parametrize("jump", [3600, -3, -(2**32) / 90_000, float("nan")])
def test_a_stamp_that_jumps_or_wraps_causes_no_burst_or_stall(jump):
    clock = StreamClock()
    times = [clock.time(n / 10 + (jump if n > 20 else 0), n / 10) for n in range(40)]
    assert times == pytest.approx([n / 10 for n in range(40)])


@given(st.lists(st.tuples(st.floats(), st.floats(0, 3)), min_size=2))
def test_the_clock_never_runs_back_or_strays_from_real_time(steps):
    clock, now, last = StreamClock(), 0, 0
    assert clock.time(0, now) == 0
    for stamp, wait in steps:
        now += wait
        time = clock.time(stamp, now)
        assert last <= time
        assert now - MAX_DRIFT_SECONDS <= time <= now + MAX_DRIFT_SECONDS
        last = time


def test_a_keyframe_that_repeats_only_its_sps_is_decoded(pattern):
    with av.open(pattern) as container:
        whole, _, _ = next(Unboxer(container.streams.video[0]).unbox(next(container.demux())))
    units = {unit[3] & 0x1F: unit for unit in re.split(b"(?=\0\0\1)", whole)[1:]}
    sps, pps = units[7], units[8]
    decoder = Decoder(Coding("h264", sps + pps))
    decoder.decode(Packet(whole.replace(pps, b""), True, 0, 0), time.monotonic() + 600)
    assert not decoder.is_waiting
