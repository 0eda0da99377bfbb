import weakref
from contextlib import nullcontext

import pytest
import torch

from rl.training.recomputing import recomputable, recomputing


@pytest.mark.parametrize(("context", "held"), [(recomputing, False), (nullcontext, True)])
def test_a_marked_tensor_is_let_go_and_the_gradient_is_the_same(context, held):
    x, weight = (torch.randn(3, 3, requires_grad=True) for _ in range(2))
    wanted = torch.autograd.grad((x.sin() @ weight).sum(), (x, weight))
    with context():
        inner = recomputable(x.sin(), torch.sin, x)
        output = inner @ weight
    memory = weakref.ref(inner.untyped_storage())
    del inner
    assert (memory() is not None) == held
    torch.testing.assert_close(torch.autograd.grad(output.sum(), (x, weight)), wanted)
