import pytest

from rl.scoring.sandbox.children import Drift
from rl.scoring.verifier import pace
from rl.scoring.verifier.pace import Pace


def paces_timed_at(monkeypatch, *readings):
    monkeypatch.setattr(pace, "_TRUSTED_SECONDS", 0.0)
    calls = []
    Pace(iter(readings).__next__).at_one_pace(calls.append)
    return calls


def test_a_steady_gpu_is_timed_once(monkeypatch):
    assert paces_timed_at(monkeypatch, 50, 51) == [50]


def test_one_slow_reading_is_not_a_change(monkeypatch):
    assert paces_timed_at(monkeypatch, 50, 90, 49) == [50]


def test_a_gpu_that_has_slowed_down_is_timed_again_at_its_new_pace(monkeypatch):
    assert paces_timed_at(monkeypatch, 50, 60, 60, 61) == [50, 60]


def test_an_earlier_pace_is_recognised_so_that_its_baselines_serve_again(monkeypatch):
    assert paces_timed_at(monkeypatch, 50, 60, 60, 51, 51, 49) == [50, 60, 50]


def test_a_gpu_that_keeps_changing_is_not_trusted(monkeypatch):
    with pytest.raises(Drift, match="50, 60, 70, 80 µs"):
        paces_timed_at(monkeypatch, *(each * 1e-6 for each in (50, 60, 60, 70, 70, 80, 80)))
