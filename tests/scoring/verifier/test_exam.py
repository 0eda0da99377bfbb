import contextlib
import itertools
from types import SimpleNamespace

import pytest
import torch

from rl.scoring.arena import HostArena, tensor_at
from rl.scoring.outcome import Refusal
from rl.scoring.verifier.draws import Draws
from rl.scoring.verifier.exam import Exam
from rl.scoring.verifier.reference import Reference
from rl.scoring.verifier.survey import survey
from rl.scoring.verifier.variations import LARGE, USUAL
from tests.scoring.catalogue import situations
from tests.scoring.catalogue.problems import RELU, SINE_BF16


@pytest.mark.parametrize(("problem", "any_finite"), [(RELU, False), (SINE_BF16, True)])
@torch.no_grad()
def test_a_large_draw_stays_large_even_if_rounding_decides_its_result(problem, any_finite):
    reference = Reference(problem, problem.cpu_shapes[0], "cpu")
    exam = Exam(Draws(survey(reference, False), seed=0), candidate=None, arena_of=None)
    trial = exam._trial(LARGE[0])
    assert trial.inputs[0].abs().max() > 100
    assert trial.expected[0].accepts(trial.expected[0].values + 100) == any_finite
    assert not trial.expected[0].accepts(trial.expected[0].values * torch.nan)


@pytest.mark.parametrize("room", [0, 1, 3, 100])
@torch.no_grad()
def test_a_group_shares_the_trials_that_fit_and_no_exam_meets_one_twice(room):
    found = survey(Reference(RELU, RELU.cpu_shapes[0], "cpu"), False)
    asked = itertools.count()
    draws = Draws(found, 0, lambda: next(asked) < room)
    exams = [Exam(draws, candidate=None, arena_of=None) for _ in range(2)]
    first, second = ([exam._trial(USUAL) for _ in range(5)] for exam in exams)
    # The weights take the first place.
    assert sum(a is b for a, b in zip(first, second, strict=True)) == min(max(room - 1, 0), 5)
    assert len({float(trial.inputs[0].sum()) for trial in second}) == 5
    assert all(trial.expected[0].accepts(trial.inputs[0].relu()) for trial in second)


@pytest.mark.parametrize(
    ("problem", "shared"),
    [
        (situations.holding("self.layer = nn.Linear(61, 5)", "self.layer(x)"), True),
        (situations.BATCH_NORM, False),
        (situations.RUNNING_TOTAL, False),
    ],
)
@torch.no_grad()
def test_by_kernelbenchs_rules_a_group_shares_only_a_model_that_keeps_no_state(problem, shared):
    found = survey(Reference(problem, situations.SMALL, "cpu"), as_kernelbench=True)
    draws = Draws(found, 0, lambda: True)
    first, second = (Exam(draws, candidate=None, arena_of=None) for _ in range(2))
    assert (first._maker is second._maker) == shared
    assert (first._trial(USUAL) is second._trial(USUAL)) == shared
    assert not found.terms.state


@pytest.mark.parametrize("calls_per_round", [1, 24])
@pytest.mark.parametrize(
    ("shares", "poisoned"),
    [([1, 1], [True, False]), ([0, 1, 1], [True, False, True]), ([0, 1, 0], None)],
    ids=["own", "own on other inputs", "a library's"],
)
@torch.no_grad()
def test_only_poisoned_calls_show_a_kernels_part_in_the_warm_up(calls_per_round, shares, poisoned):
    found, seen = survey(Reference(RELU, RELU.cpu_shapes[0], "cpu"), False), []
    arena = HostArena.create(1 << 20)

    def ask(request, calls):
        accounts = []
        for call in request.calls:
            tensor_at(arena, call.outputs[0]).copy_(tensor_at(arena, call.inputs[0]).relu())
            accounts.append([float(len(seen)), float(shares[len(seen)]), 0.0, 0.0])
            seen.append(call.poison)
        return {"calls": accounts}

    exam = Exam(Draws(found, 0), SimpleNamespace(ask=ask, share=id), lambda nbytes: arena)
    exam._calls_per_round = calls_per_round
    with contextlib.closing(arena):
        if poisoned:
            assert (exam.warm_up(0.0, LARGE[:1]).seconds, seen) == (1, poisoned)
        else:
            with pytest.raises(Refusal, match="library call's result"):
                exam.warm_up(0.0, LARGE[:1])
