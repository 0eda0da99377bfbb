import dataclasses

import pytest
import torch

from rl.scoring.outcome import Duration
from rl.scoring.protocol import Device
from rl.scoring.verifier.baseline import time_baseline
from rl.scoring.verifier.baseline_cache import BaselineCache
from rl.scoring.verifier.reference import Reference
from tests.scoring.catalogue.problems import RELU, TANH
from tests.scoring.catalogue.situations import DROPOUTS, SMALL, small


@pytest.fixture
def timed(tmp_path, monkeypatch):
    """Whether a new cache, as in another process, has to time the baseline."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def ask(problem=RELU, sizes=SMALL, name="eager", pace=50e-6, card="H100", checks="strict"):
        calls, duration = [], Duration(1e-4, 0.01, 21, 4096)
        cache = BaselineCache(Device(name=card), checks)
        assert (
            cache.get(problem, sizes, name, pace, lambda: calls.append(1) or duration) == duration
        )
        return bool(calls)

    return ask


@pytest.mark.parametrize(
    "change",
    [
        {"problem": TANH},
        {"problem": dataclasses.replace(RELU, allow_tf32=False)},
        {"problem": dataclasses.replace(RELU, dtype="float16")},
        {"sizes": {"rows": 1}},
        {"name": "compiled"},
        {"pace": 60e-6},
        {"card": "H200"},
        {"checks": "kernelbench"},
    ],
)
def test_a_baseline_is_kept_until_something_that_decides_it_changes(timed, change):
    assert [timed(), timed(pace=51e-6), timed(**change)] == [True, False, True]


def test_another_torch_or_a_damaged_file_times_it_again(timed, tmp_path, monkeypatch):
    timed()
    next(tmp_path.rglob("*.json")).write_text('{"format": 1, "pa')
    assert [timed(), timed()] == [True, False]
    monkeypatch.setattr(torch, "__version__", "9")
    assert timed()


def test_a_baseline_that_was_timed_in_another_way_is_timed_again(timed, monkeypatch):
    timed()
    monkeypatch.setattr("rl.scoring.verifier.baseline_cache.METHOD", ())
    assert [timed(), timed()] == [True, False]


@pytest.mark.parametrize("name", ["eager", "compiled", "max_autotune"])
@torch.no_grad()
def test_a_baseline_does_not_pay_for_dropout(name, monkeypatch):
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda model, **_: compile(model, backend="aot_eager"))
    reference = Reference(small(DROPOUTS["function"]), SMALL, "cpu")
    assert time_baseline(reference, name, lambda call: call()).equal(reference.inputs(0)[0].relu())
