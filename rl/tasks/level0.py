"""Level 0: the launcher is given, and the reply is the three lines of the kernel's body."""

from rl.problem import SCAFFOLD_SLOT, Problem

SUITE = "level0"

SCAFFOLD = f"""\
import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    {SCAFFOLD_SLOT}


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        kernel[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), BLOCK=1024)
        return out
"""

_SOURCE = """\
import torch

rows = 4096
columns = 4096


class Model(torch.nn.Module):
    def forward(self, x):
        return {expression}


def get_inputs():
    return [torch.randn(rows, columns)]
"""

# Shown in every prompt, as PyTorch and as Triton. No problem is one of these. With them,
# SmolLM2-135M gets most problems right in some samples and wrong in others, which GRPO needs.
WORKED_EXAMPLES = {
    "torch.cos(x) * 5.0": "tl.cos(x) * 5.0",
    "torch.log(x * x + 7.0)": "tl.log(x * x + 7.0)",
}

EXPRESSIONS = {
    "double": "x * 2.0",
    "add_three": "x + 3.0",
    "subtract_one": "x - 1.0",
    "quarter": "x / 4.0",
    "negate": "-x",
    "square": "x * x",
    "cube": "x * x * x",
    "affine": "x * 3.0 + 2.0",
    "shift_then_scale": "(x + 1.0) * 0.5",
    "one_minus": "1.0 - x",
    "square_plus_self": "x * x + x",
    "parabola": "x * (1.0 - x)",
    "sin": "torch.sin(x)",
    "exp": "torch.exp(x)",
    "abs": "torch.abs(x)",
    "sigmoid": "torch.sigmoid(x)",
    "scaled_sin": "torch.sin(x) * 2.0",
    "cos_plus_self": "torch.cos(x) + x",
    "exp_minus_one": "torch.exp(x) - 1.0",
    "abs_plus_one": "torch.abs(x) + 1.0",
    "silu": "torch.sigmoid(x) * x",
    "gaussian": "torch.exp(-x * x)",
    "root_of_abs": "torch.sqrt(torch.abs(x))",
    "sin_times_cos": "torch.sin(x) * torch.cos(x)",
}


def problems() -> list[Problem]:
    return [
        Problem(
            id=f"L0_{name}",
            source=_SOURCE.format(expression=expression),
            origin=f"{SUITE}/{name}",
            suite=SUITE,
            level=0,
            cpu_shapes=({"rows": 13, "columns": 101},),
            scaffold=SCAFFOLD,
        )
        for name, expression in EXPRESSIONS.items()
    ]


def expression_of(problem: Problem) -> str:
    return problem.source.partition("return ")[2].partition("\n")[0]


def kernel_body(expression: str) -> str:
    """The reply that computes a Triton expression of x."""
    return (
        "x = tl.load(x_ptr + offsets, mask=mask)\n"
        f"y = {expression}\n"
        "tl.store(out_ptr + offsets, y, mask=mask)"
    )
