from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from rl.config.scoring import ScorerConfig
from rl.scoring.arena import tensor_at
from rl.scoring.outcome import Duration, Refusal
from rl.scoring.protocol import RunCalls
from rl.scoring.requests import CompileAhead, Examine, Start
from rl.scoring.verifier.holdings import Holdings
from rl.scoring.verifier.process import Verifier
from tests.scoring.catalogue.problems import RELU, TANH
from tests.scoring.catalogue.situations import SMALL


@torch.no_grad()
def examine_untimed_as_on_a_gpu(wrong_call):
    held, seen = Holdings(on_gpu=False, shared=False), []
    verifier = Verifier(Start(ScorerConfig(), ("eager",), False, {}, timed=False), "cpu", held)
    studied = replace(verifier._study_at_best_size(RELU), extents=list)
    verifier._stopwatch = object()  # Timing with it would fail.

    def ask(request, calls=0):
        if not isinstance(request, RunCalls):
            return {"missing": [], "doubtful": []}
        for call in request.calls:
            seen.append(call)
            result = tensor_at(held._arena, call.inputs[0]).relu() + (len(seen) == wrong_call)
            tensor_at(held._arena, call.outputs[0]).copy_(result)
        return {"calls": [[0.0, 1.0, 0.0, 0.0]] * calls}

    candidate = SimpleNamespace(ask=ask, share=lambda arena: None)
    try:
        return verifier._examine(Examine(RELU, "", 0, 0, 60, True), candidate, studied)
    finally:
        held._close_arena()


def test_an_untimed_exam_on_a_gpu_times_nothing_and_sees_a_rare_mistake():
    outcome = examine_untimed_as_on_a_gpu(wrong_call=None)
    assert (outcome.status, outcome.timings) == ("correct", ())
    with pytest.raises(Refusal, match="incorrect"):
        examine_untimed_as_on_a_gpu(wrong_call=20)


def test_what_is_compiled_ahead_is_the_problems_baseline_unless_its_time_is_kept(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("rl.scoring.verifier.process.set_matmul_precision", lambda _: None)
    (lock := tmp_path / "lock").touch()
    ran = []

    def compile(model, dynamic, mode):
        return lambda x: ran.append((mode, float(model(x - 9).max())))

    monkeypatch.setattr(torch, "compile", compile)
    start = Start(ScorerConfig(), ("eager", "compiled", "max_autotune"), False, {})
    verifier = Verifier(start, "cpu", Holdings(on_gpu=False, shared=False))
    rival = replace(TANH, shapes=(SMALL,))
    verifier._kept.get(rival, SMALL, "max_autotune", 1.0, lambda: Duration(1e-4, 0.01, 21, 0))
    problem = replace(RELU, shapes=(SMALL,), baseline=TANH.source)
    verifier.compile_ahead(CompileAhead(problem, lock))
    assert ran == [("default", pytest.approx(-1, abs=0.01))]
