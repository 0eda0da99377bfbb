"""What a problem's own code is blamed for."""

import pytest

from rl.errors import ProblemError
from rl.scoring.verifier.reference import Reference
from tests.scoring.catalogue import situations


@pytest.mark.parametrize("layer", ["LazyLinear(4)", "LazyBatchNorm1d(affine=False)"])
@pytest.mark.parametrize(("held", "found"), [("nn.{}", ""), ("[nn.{}]", "[0]")])
def test_a_lazy_layer_is_the_problems_fault(layer, held, found):
    problem = situations.holding(f"self.layer = {held.format(layer)}", f"self.layer{found}(x)")
    with pytest.raises(ProblemError, match="a lazy layer"):
        Reference(problem, situations.SMALL, "cpu").build(0)
