import itertools

import pytest
import torch

from rl.scoring.verifier.draws import Draws
from rl.scoring.verifier.exam import Exam
from rl.scoring.verifier.reference import Reference
from rl.scoring.verifier.survey import survey
from rl.scoring.verifier.variations import LARGE, USUAL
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
