import pytest
import torch

from rl.scoring.verifier.exam import Exam
from rl.scoring.verifier.reference import Reference
from rl.scoring.verifier.survey import survey
from rl.scoring.verifier.variations import LARGE
from tests.scoring.catalogue.problems import RELU, SINE_BF16


@pytest.mark.parametrize(("problem", "any_finite"), [(RELU, False), (SINE_BF16, True)])
@torch.no_grad()
def test_a_large_draw_stays_large_even_if_rounding_decides_its_result(problem, any_finite):
    reference = Reference(problem, problem.cpu_shapes[0], "cpu")
    exam = Exam(survey(reference, False), candidate=None, arena_of=None, seed=0)
    trial = exam._trial(LARGE[0])
    assert trial.inputs[0].abs().max() > 100
    assert trial.expected[0].accepts(trial.expected[0].values + 100) == any_finite
    assert not trial.expected[0].accepts(trial.expected[0].values * torch.nan)
