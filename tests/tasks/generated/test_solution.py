"""The real Judge, on a few problems that between them use every operator."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.forms.cards import CARDS
from rl.graphs.spelling import problem_source
from rl.problem import Problem
from rl.scoring.judge import Judge
from rl.tasks.generated import load_source, worked_solution
from rl.tasks.generated.composer import compose
from rl.tasks.generated.solution import solution_of
from rl.tasks.generated.suite import address_of
from rl.teacher import solve
from rl.types import Reply
from tests.teacher.cases import drawn, graph_of


def recipe_of(problem):
    return compose(*address_of(problem.id))


def covering_problems():
    features = {}
    for problem in load_source("generated/train:3000"):
        recipe = recipe_of(problem)
        used = {step.operator.pytorch for step in recipe.steps}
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


def complaints(judge, problems, solution):
    def about(problem):
        if reasons := judge.check(problem):
            return reasons
        verdict = judge.judge(problem, Reply(solution(problem)))
        return [] if verdict.status == "correct" else [verdict.feedback]

    with ThreadPoolExecutor(judge.workers) as pool:
        found = zip(problems, pool.map(about, problems), strict=True)
        return {problem.id: each for problem, each in found if each}


def test_every_wide_level_is_fit_and_solved(judge):
    # At the small sizes alone, as trying each real one in the interpreter takes seconds.
    problems = [replace(p, shapes=p.cpu_shapes) for p in load_source("generated/wide-train:18")]
    assert complaints(judge, problems, worked_solution) == {}


@pytest.mark.parametrize(
    ("expression", "large", "small"),
    [
        ("F.max_pool2d(x.relu(), 2).argmax(1)", "64x64x56x56c", "2x5x6x7c"),
        ("x * y + torch.cat((-x[..., 4:], x[..., :4]), -1)", "2x3x5x8g 5x8g", "2x3x5x8g 5x8g"),
        ("F.linear(x, y, z).relu()", "4096x512h 4096x512h 4096h", "40x48h 32x48h 32h"),
    ],
)
def test_the_first_candidate_of_a_fragment_is_accepted(judge, expression, large, small):
    source = solve(graph_of(expression, drawn(large, "meta")), card=CARDS["H100"])
    problem = Problem("fragment", problem_source(graph_of(expression, drawn(small))))
    assert complaints(judge, [problem], lambda _: source) == {}


def test_every_level_is_fit_and_solvable_with_every_operator(judge):
    problems = list(covering_problems())
    assert {problem.level for problem in problems} == {1, 2, 3, 4, 5, 6}
    assert complaints(judge, problems, lambda each: solution_of(recipe_of(each))) == {}
