"""What a problem's own code is blamed for."""

import pytest

from rl.errors import ProblemError
from rl.scoring.verifier.reference import Reference
from rl.tasks.catalog import find_problem


@pytest.mark.parametrize("layer", ["LazyLinear(4)", "LazyBatchNorm1d(affine=False)"])
def test_a_lazy_layer_is_the_problems_fault(layer):
    problem = find_problem(f"""
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.{layer}

    def forward(self, x):
        return self.layer(x)

def get_inputs():
    return [torch.rand(4, 4)]
""")
    with pytest.raises(ProblemError, match="a lazy layer"):
        Reference(problem, {}, "cpu").build(0)
