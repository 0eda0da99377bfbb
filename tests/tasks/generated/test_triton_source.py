"""The real Judge, on a few problems that between them use every line of Triton."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.scoring.judge import Judge
from rl.tasks.generated import load_source
from rl.tasks.generated.composer import compose
from rl.tasks.generated.suite import address_of
from rl.tasks.generated.triton_source import triton_source
from rl.types import Reply


def recipe_of(problem):
    return compose(*address_of(problem.id))


def covering_problems():
    features = {}
    for problem in load_source("generated/train:3000"):
        recipe = recipe_of(problem)
        used = {step.operator.triton for step in recipe.steps}
        used |= {step.operator.operand for step in recipe.steps}
        features[problem.id] = problem, {*used, *recipe.sizes, recipe.dtype, problem.level}
    missing = set().union(*(each for _, each in features.values()))
    while missing:
        problem, covered = max(features.values(), key=lambda each: len(each[1] & missing))
        missing -= covered
        yield problem


@pytest.fixture(
    scope="module",
    params=[pytest.param((), id="cpu"), pytest.param((0,), id="gpu", marks=pytest.mark.gpu)],
)
def judge(request):
    with Judge(ScorerConfig(time_compiled=False), RewardConfig(), request.param) as judge:
        yield judge


def test_every_level_is_fit_and_solvable_with_every_operator(judge):
    def complaints(problem):
        if reasons := judge.check(problem):
            return reasons
        verdict = judge.judge(problem, Reply(triton_source(recipe_of(problem))))
        return [] if verdict.status == "correct" else [verdict.feedback]

    problems = list(covering_problems())
    assert {problem.level for problem in problems} == {1, 2, 3, 4, 5, 6}
    with ThreadPoolExecutor(judge.workers) as pool:
        found = zip(problems, pool.map(complaints, problems), strict=True)
        assert {problem.id: each for problem, each in found if each} == {}
