import torch

from rl.graphs.flatten import flatten
from rl.graphs.gradient import gradient_of
from rl.graphs.spelling import as_function
from tests.blocks import Calling


def test_a_gradient_in_bfloat16_rounds_nothing_before_a_threshold_as_no_kernel_does():
    # The product is 1 + 2**-6 + 2**-14, which bfloat16 rounds down to the shift.
    x, shift, seed = (torch.tensor([n]).bfloat16() for n in (1 + 2**-7, 1 + 2**-6, 3))
    gradient = gradient_of(flatten(Calling(lambda x, b: (x * x - b).relu()), (x, shift)))
    slopes = as_function(gradient.graph)(x, shift, seed)
    assert slopes[1].dtype == torch.bfloat16 and slopes[1].item() == -3
