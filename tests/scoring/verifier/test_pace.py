import functools
import timeit
from types import SimpleNamespace

import pytest

from rl.scoring.gpu.stopwatch import Lap
from rl.scoring.gpu.trace import Activity
from rl.scoring.outcome import Duration, ShapeTiming
from rl.scoring.verifier import pace
from rl.scoring.verifier.pace import Pace, SpoiledBaseline


@pytest.fixture(autouse=True)
def _always_measured(monkeypatch):
    monkeypatch.setattr(pace, "_TRUSTED_SECONDS", 0.0)


def timed_by(gpu, seconds=1e-3):
    """The paces at which it was timed, and what has spoiled the result."""
    paces = []

    def timing(pace):
        paces.append(pace)
        return ShapeTiming("", Duration(seconds, 0, 6), {"eager": Duration(1e-3, 0, 6)}, 0.5, 1.0)

    result = gpu.at_one_pace(timing)
    assert (result.speedup("eager") is None) == bool(result.spoiled)
    return paces, result.spoiled


def paced(*readings):
    return Pace(iter(readings).__next__, lambda: False)


def crowded(*probes):
    return Pace(lambda: 50, iter(probes).__next__)


def test_a_steady_gpu_is_timed_once():
    assert timed_by(paced(50, 51)) == ([50], None)


def test_one_slow_reading_is_not_a_change():
    assert timed_by(paced(50, 90, 49)) == ([50], None)


def test_a_gpu_that_has_slowed_down_is_timed_again_at_its_new_pace():
    assert timed_by(paced(50, 60, 60, 61)) == ([50, 60], None)


def test_an_earlier_pace_is_recognised_so_that_its_baselines_serve_again():
    assert timed_by(paced(50, 60, 60, 51, 51, 49)) == ([50, 60, 50], None)


def test_a_gpu_that_keeps_changing_gives_no_speedup_and_no_fault():
    assert timed_by(paced(50, 60, 60, 70, 70, 80, 80)) == ([50, 60, 70], "drifting")


def test_a_time_taken_beside_another_program_is_taken_again():
    assert timed_by(crowded(True, False)) == ([50, 50], None)


def test_a_program_that_stays_costs_later_submissions_one_attempt_until_it_leaves():
    gpu = crowded(True, True, True, True, False, True, False)
    found = [(len(paces), spoiled) for paces, spoiled in (timed_by(gpu) for _ in range(4))]
    assert found == [(3, "crowded"), (1, "crowded"), (1, None), (2, None)]


def test_a_time_too_short_to_hold_anothers_turn_stands():
    assert timed_by(crowded(True), seconds=5e-5) == ([50], None)


def test_a_long_call_is_not_repeated_into_its_time_limit():
    assert timed_by(crowded(True), seconds=2.0) == ([50], "crowded")


@pytest.mark.parametrize(
    ("gpu", "cause"),
    [(crowded(False, True, False), "crowded"), (paced(50, 50, 75, 75, 75), "drifting")],
)
def test_a_baseline_is_given_out_only_if_the_gpu_was_free_and_steady(gpu, cause):
    duration = Duration(1e-3, 0, 21)
    timed_by(gpu)
    with pytest.raises(SpoiledBaseline) as caught:
        gpu.alone(lambda: duration)
    assert caught.value.cause == cause
    assert gpu.alone(lambda: duration) == duration
    assert gpu.alone(lambda: None) is None


@pytest.mark.parametrize(
    ("spans", "stretch"),
    [
        ([(0, 500), (500, 1000)], 1),
        ([(0, 500), (500, 3000)], 3),
        ([(0, 500), (2500, 3000)], 3),
    ],
    ids=["alone", "within a kernel", "between kernels"],
)
def test_anothers_turn_stretches_the_probe_wherever_it_falls(spans, stretch):
    lap = Lap(7, [Activity("kernel", "wait", start, end, 7, 0, 0) for start, end in spans])
    assert lap.stretch == pytest.approx(stretch)


@pytest.mark.parametrize(
    ("samples", "slowness"),
    [
        ([40, 1, 1, 40, 1], 1),
        ([1, 2, 2, 1, 2], 2),
        ([9, 9, 9, 9, 9], 3),
        ([0.5, 0.5, 0.5, 0.5, 0.5], 1),
    ],
    ids=["interrupted", "slow with quick moments", "beyond excuse", "quick"],
)
def test_the_hosts_slowness_is_what_most_samples_show(monkeypatch, samples, slowness):
    readings = iter([at * pace._HOST_SECONDS for each in samples for at in (0, each)])
    scripted = functools.partial(timeit.repeat, timer=readings.__next__)
    monkeypatch.setattr(pace, "timeit", SimpleNamespace(repeat=scripted))
    assert pace.host_slowness() == pytest.approx(slowness)
