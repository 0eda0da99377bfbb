import pytest
import torch
import torch.nn.functional as F

from rl.training.casting import accumulating_linear, cast
from rl.training.recomputing import recomputing


def test_a_cast_weight_gives_its_master_a_wide_sum():
    master = torch.ones(2, requires_grad=True)
    for size in (1.0, 2**-10):  # Their sum has more digits than bf16 holds.
        with recomputing():
            output = cast(master, torch.bfloat16) * torch.tensor(size, dtype=torch.bfloat16)
        output.sum().backward()
    assert master.grad.tolist() == [1 + 2**-10] * 2


@pytest.fixture
def wide_products(monkeypatch):
    """`out_dtype` exists on CUDA alone. test_trainer_on_gpu.py has the real one."""
    monkeypatch.setattr(torch, "mm", lambda a, b, out_dtype: a.to(out_dtype) @ b.to(out_dtype))
    monkeypatch.setattr(
        torch,
        "addmm",
        lambda c, a, b, out_dtype, out: torch.add(c, torch.mm(a, b, out_dtype), out=out),
    )


def test_the_accumulating_product_gives_the_gradients_of_autograd(wide_products):
    torch.manual_seed(0)
    weight, bias = (torch.randn(*shape, dtype=torch.float64) for shape in ((3, 4), (3,)))
    microbatches = [torch.randn(rows, 4) for rows in (5, 0, 2)]
    found = []
    for linear, narrow in ((accumulating_linear, cast), (F.linear, torch.Tensor.to)):
        leaves = [each.clone().requires_grad_() for each in (weight, bias, *microbatches)]
        for x in leaves[2:]:
            with recomputing():
                output = linear(x, *(narrow(each, x.dtype) for each in leaves[:2]))
            output.square().sum().backward()
        found.append([each.grad.float() for each in leaves])
    torch.testing.assert_close(*found)
