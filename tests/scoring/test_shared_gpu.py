"""The Judge's way with a shared GPU, with processes that use the CPU in the GPU's place."""

import contextlib
import dataclasses
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rl.sandbox.children import ForkServer
from rl.scoring import judge as judging
from rl.scoring.lane import Lane
from rl.scoring.outcome import Duration, Outcome, ShapeTiming
from rl.scoring.protocol import CACHE_FOLDER
from rl.scoring.requests import Examine
from tests.scoring.catalogue.kernels import elementwise
from tests.scoring.catalogue.problems import RELU
from tests.scoring.test_judge import wait_for

_MARKS_WHAT_IT_COMPILES = """
import os
def mark(backend, stages, *_, hook=triton.knobs.runtime.add_stages_inspection_hook):
    hook(backend, stages)
    last = stages["cubin"]
    stages["cubin"] = lambda source, facts: facts.update(pid=os.getpid()) or last(source, facts)
triton.knobs.runtime.add_stages_inspection_hook = mark
"""


@pytest.fixture(scope="module")
def shared():
    """The Judge, and the lock that its turn takes."""
    gpu = threading.Lock()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(judging, "ForkServer", lambda *given: ForkServer(*given[:-1], "cpu"))
        patch.setattr(judging, "_visible", lambda index: "none")
        judge = judging.Judge({"memory_gib": 1}, gpus=[0], gpu_turn=lambda: gpu)
    with contextlib.closing(judge):
        assert judge.check(RELU) == []
        yield judge, gpu


@pytest.fixture
def requests(monkeypatch):
    seen, ask = [], Lane.ask

    def noting(lane, request, *arguments, **options):
        seen.extend([request] * isinstance(request, Examine))
        return ask(lane, request, *arguments, **options)

    monkeypatch.setattr(Lane, "ask", noting)
    return seen


def test_those_that_wait_for_the_gpu_together_meet_the_same_trials(shared, requests):
    judge, gpu = shared
    codes = [elementwise(value=f"tl.maximum(x, 0.0) * {factor}") for factor in (1, 2)]
    with ThreadPoolExecutor() as threads:
        with gpu:
            first = threads.submit(judge.judge, RELU, codes[0])
            wait_for(lambda: judge._lanes[0].line._busy)
            second = threads.submit(judge.judge, RELU, codes[1])
            wait_for(judge._lanes[0].line.awaited)
        assert [first.result().status, second.result().status] == ["correct", "incorrect"]
    (seed,) = {each.seed for each in requests}
    assert [each.awaited for each in requests] == [{seed}, set()]
    assert requests[0].pid != requests[1].pid


def test_a_program_is_compiled_once_for_all_problems(shared, monkeypatch):
    judge, _ = shared
    found = []

    def note_the_cache(lane, candidate, request, grouped):
        (metadata,) = (candidate.scratch / CACHE_FOLDER).glob("*/[!_]*.json")
        found.append(json.loads(metadata.read_text()))
        return Outcome("incorrect")

    monkeypatch.setattr(judge, "_examine", note_the_cache)
    code = f"{elementwise()}\n{_MARKS_WHAT_IT_COMPILES}"
    for problem in (RELU, dataclasses.replace(RELU, id="other")):
        judge.judge(problem, code)
    assert found[0]["pid"] == found[1]["pid"]


def test_a_kernel_that_is_crowded_out_is_tried_once_more_with_nothing_kept(shared, monkeypatch):
    judge, _ = shared
    tried = []

    def run(case, grouped):
        tried.append(grouped)
        return Outcome("not_judged", crowded_out=True)

    monkeypatch.setattr(judge, "_run", run)
    assert judge.judge(RELU, elementwise(value="x + 7")).status == "not_judged"
    assert tried == [True, False]


@pytest.mark.parametrize(("second", "speedup"), [(None, 2.0), ("belied", None)])
def test_a_belied_time_is_taken_once_more_in_a_new_process(shared, monkeypatch, second, speedup):
    judge, _ = shared
    causes, seen = iter(["belied", second]), []

    def examine(lane, candidate, request, grouped):
        seen.append(request)
        eager = {"eager": Duration(2e-5, 0.0, 6)}
        timing = ShapeTiming("", Duration(1e-5, 0.0, 6), eager, 0.5, 1.0, next(causes))
        return Outcome("correct", launched=True, timings=(timing,))

    monkeypatch.setattr(judge, "_examine", examine)
    verdict = judge.judge(RELU, elementwise(value=f"x + {11 if second else 12}"))
    assert (verdict.status, verdict.speedup) == ("correct", speedup)
    first, again = seen
    assert first.pid != again.pid and first.seed == again.seed and again.compiled_ahead


def test_an_untimed_exam_on_a_gpu_is_not_said_to_be_the_interpreters(shared):
    verdict = shared[0].judge(RELU, elementwise(value="tl.maximum(x, 0.0) + 0"))
    assert verdict.feedback.startswith("Correct.\nIt ran on a GPU, and was not timed.")


def test_a_slow_compile_ends_at_its_own_limit_and_never_takes_the_gpu(shared, monkeypatch):
    judge, gpu = shared
    limits = dataclasses.replace(judge._config, timeout=1e5, compile_timeout=0.5)
    monkeypatch.setattr(judge, "_config", limits)
    with gpu:
        verdict = judge.judge(RELU, f"{elementwise()}\nimport time\ntime.sleep(1e4)")
    assert verdict.status == "timeout" and "did not compile in time" in verdict.feedback


def test_the_limit_on_compiling_leaves_the_exam_the_rest_of_its_time(shared, requests, monkeypatch):
    judge, _ = shared
    limits = dataclasses.replace(judge._config, timeout=1000, compile_timeout=100)
    monkeypatch.setattr(judge, "_config", limits)
    judge.judge(RELU, elementwise(value="x + 14"))
    assert 900 < requests[0].seconds < 1000
