"""Our Triton kernels: right against float64, and on a GPU the same to the bit in any batch."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from rl.generation.bitwise.matmul import TILES, add_in_rank_order, linear
from rl.generation.bitwise.norm import add_norm, norm

BATCHES = [slice(0, 0), slice(5, 6), slice(3, 20), slice(100, 355), slice(7, 307)]


def random(device, *shape):
    # Triton's interpreter cannot multiply bf16.
    return torch.randn(shape, device=device).to(
        torch.float16 if device == "cpu" else torch.bfloat16
    )


def assert_rounds_to(found, exact):
    torch.testing.assert_close(found.double(), exact, rtol=torch.finfo(found.dtype).eps, atol=1e-3)


def check_linear(device, rows, inputs, outputs):
    x, weight, bias = (random(device, *s) for s in ((rows, inputs), (outputs, inputs), (outputs,)))
    exact = F.linear(x.double(), weight.double())
    assert_rounds_to(linear(x, weight / 16), exact / 16)
    for tile in TILES:
        assert_rounds_to(linear(x, weight / 16, bias, tile), exact / 16 + bias)


def check_norms(device, rows, width):
    x, residual, weight = (random(device, *s) for s in ((rows, width), (rows, width), (width,)))
    normed, total = add_norm(x, residual, weight, 0.1)
    assert torch.equal(total, x + residual)
    assert_rounds_to(normed, F.rms_norm(total.double(), (width,), weight.double(), 0.1))
    assert_rounds_to(norm(x, weight, 0.1), F.rms_norm(x.double(), (width,), weight.double(), 0.1))


def test_kernels_are_right_in_the_interpreter():
    # Triton chooses its interpreter at import, so this takes a process of its own.
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    module = "tests.generation.bitwise.test_invariant_kernels"
    assert subprocess.run([sys.executable, "-m", module], env=environment).returncode == 0


def test_parts_are_added_in_the_order_of_their_ranks():
    parts = torch.tensor([[1e8, 1.0, 1.0, 1.0, -1e8, 1.0]])
    assert add_in_rank_order(parts, 3).tolist() == [[0.0, 3.0]]


@pytest.mark.gpu
@pytest.mark.parametrize(("inputs", "outputs"), [(576, 960), (8960, 1536)])
def test_a_product_is_the_same_for_any_tile_batch_or_fusion(inputs, outputs):
    torch.manual_seed(0)
    check_linear("cuda", 1100, inputs, outputs)
    x, weight = random("cuda", 1100, inputs), random("cuda", outputs, inputs)
    whole = linear(x, weight)
    assert [tile for tile in TILES if not torch.equal(linear(x, weight, tile=tile), whole)] == []
    assert all(torch.equal(linear(x[rows], weight), whole[rows]) for rows in BATCHES)
    assert torch.equal(linear(x, weight[192:384]), whole[:, 192:384])


@pytest.mark.gpu
@pytest.mark.parametrize("width", [128, 576, 1536])
def test_a_norm_is_the_same_in_any_batch(width):
    torch.manual_seed(0)
    check_norms("cuda", 4096, width)
    x, residual, weight = (random("cuda", *s) for s in ((4096, width), (4096, width), (width,)))
    alone, (added, _) = norm(x, weight, 1e-6), add_norm(x, residual, weight, 1e-6)
    for rows in [*BATCHES, slice(1, None)]:
        assert torch.equal(norm(x[rows], weight, 1e-6), alone[rows])
        assert torch.equal(add_norm(x[rows], residual[rows], weight, 1e-6)[0], added[rows])


if __name__ == "__main__":
    torch.manual_seed(0)
    check_linear("cpu", 70, 150, 40)
    check_linear("cpu", 600, 8, 20)  # more than one band of rows
    check_norms("cpu", 19, 100)
    check_norms("cpu", 2, 1100)
