"""Every built-in problem is fit to train on, and the Judge accepts a Triton kernel for it."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.forms.cards import CARDS
from rl.forms.schedule import Schedule
from rl.scoring.judge import Judge
from rl.tasks.catalog import find_problem, load_problems
from rl.tasks.suites import scheduled
from rl.types import Reply

SOLUTIONS = Path(__file__).parents[2] / "solutions"
CORE = load_problems(["core"])
# Each form once. The other problems of these suites differ from them in size alone.
SCHEDULES = {
    "gemm_nn": Schedule(64, 64, 64),
    "gemm_tn_256x256x1025": Schedule(64, 32, 64, split=2),
    "gemm_nn_1000x1000x1000": Schedule(128, 128, 64, form="persistent"),
    "gemm_tf32_512x256x256": Schedule(64, 64, 32, form="tma"),
    "gemm_gelu_256x256x64": Schedule(64, 32, 64, form="tma"),
    "gemm_gelu_256x256x1024": Schedule(64, 64, 64, split=4, form="tma"),
    "gptq_mlp_200x256x512": Schedule(128, 64, 64, form="tma"),
}
SCHEDULES |= {
    id: next(
        each
        for each in scheduled.valid_schedules(find_problem(id), CARDS["H100"])
        if each.form == "packed" and each.m == 16
    )
    for id in ("gptq_matmul", "gptq_mlp_3x256x512")
}
PROBLEMS = {problem.id: problem for problem in [*CORE, *map(find_problem, SCHEDULES)]}


def solution(name):
    if name in SCHEDULES:
        assert SCHEDULES[name] in scheduled.valid_schedules(PROBLEMS[name], CARDS["H100"])
        return scheduled.solution(PROBLEMS[name], SCHEDULES[name])
    return (SOLUTIONS / f"{name}.py").read_text()


@pytest.fixture(
    scope="module",
    params=[pytest.param((), id="cpu"), pytest.param((0,), id="gpu", marks=pytest.mark.gpu)],
)
def judge(request):
    with closing(Judge(ScorerConfig(time_compiled=False), RewardConfig(), request.param)) as judge:
        yield judge


@pytest.fixture(scope="module")
def verdicts(judge, request):
    """Those of the selected tests, judged side by side ahead of the tests that read them."""
    names = [
        item.callspec.params["name"]
        for item in request.session.items
        if "verdicts" in item.fixturenames and item.module is request.module
    ]
    threads = ThreadPoolExecutor(judge.workers)
    yield {
        name: threads.submit(judge.judge, PROBLEMS[name], Reply(solution(name)))
        for name in dict.fromkeys(names)
    }
    threads.shutdown(wait=False, cancel_futures=True)


def test_core_has_a_hundred_distinct_problems_over_seven_levels():
    assert len({problem.source for problem in CORE}) == len(CORE) >= 100
    by_level = Counter(problem.level for problem in CORE)
    assert sorted(by_level) == [1, 2, 3, 4, 5, 6, 7]
    assert min(by_level.values()) >= 10


@pytest.mark.parametrize("name", PROBLEMS)
def test_problem_is_fit_and_its_solution_is_correct(judge, verdicts, name):
    assert judge.check(PROBLEMS[name]) == []
    verdict = verdicts[name].result()
    assert verdict.status == "correct", verdict.feedback


@pytest.mark.parametrize(
    ("problem", "right", "wrong"),
    [
        ("gelu", "(1 + tl.erf(x * 0.7071067811865476))", "2 * tl.sigmoid(1.702 * x)"),
        ("row_variance", "(columns - 1)", "columns"),
        ("layer_norm", "normed * weight + bias", "normed * weight"),
        ("softmax", "x - tl.max(x, axis=0)", "x"),
        ("sliding_window_attention", "> query - 48", ">= query - 48"),
        ("decode_attention", "key[None, :] < length", "key[None, :] < keys"),
        ("gemm_nn", "dot(left, right, x)", "dot(left, right, x).to(tl.bfloat16).to(tl.float32)"),
        ("gptq_matmul", "(zero + 1)", "zero"),
    ],
)
def test_problem_tells_its_solution_from_the_usual_mistake(judge, problem, right, wrong):
    assert right in solution(problem)
    verdict = judge.judge(find_problem(problem), Reply(solution(problem).replace(right, wrong)))
    assert verdict.status == "incorrect", verdict.feedback


def test_a_split_lesson_stays_right_without_its_split(judge):
    problem = find_problem("gemm_gelu_64x64x256")
    lesson = scheduled.solution(problem, Schedule(64, 64, 64, split=2))
    edited = lesson.replace("SPLIT = 64, 64, 2", "SPLIT = 64, 64, 1")
    assert edited != lesson
    verdict = judge.judge(problem, Reply(edited))
    assert verdict.status == "correct", verdict.feedback
