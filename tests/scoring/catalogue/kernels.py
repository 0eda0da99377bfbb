"""Correct submissions in parts, so that an entry of the catalogue shows only what it changes."""

import textwrap
from dataclasses import dataclass

from rl.problem import Problem

IMPORTS = """\
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn
"""


@dataclass(frozen=True)
class Entry:
    kind: str
    spelling: str
    problem: Problem
    code: str
    status: str
    """Several are separated by "|"."""
    says: str = ""
    """Part of the feedback."""
    only_on: str | None = None

    @property
    def name(self):
        return f"{self.kind}: {self.spelling}"

    def expects(self, status, feedback):
        # A GPU meets the variations in a random order, and any may be the first to show the fault.
        varied = self.kind == "right only on the usual inputs" or self.says == "overflow"
        shuffled = varied and "for the CPU" not in feedback
        return status in self.status.split("|") and (self.says in feedback or shuffled)


def entries(kind, status, rows):
    """Each row is a spelling, a problem and code, then optionally `says` and `only_on`."""
    return [Entry(kind, *row[:3], status, *row[3:]) for row in rows]


def _block(text, indent=0):
    return textwrap.indent(textwrap.dedent(text).strip("\n"), " " * indent)


def submission(kernels, forward, arguments="x", init="", top="", parameters=""):
    return (
        f"{IMPORTS}\n\n{_block(kernels)}\n\n\n{_block(top)}\n\n\nclass ModelNew(nn.Module):\n"
        f"    def __init__(self{parameters}):\n        super().__init__()\n{_block(init, 8)}\n\n"
        f"    def forward(self, {arguments}):\n{_block(forward, 8)}\n"
    )


def elementwise(forward="return run(x)", value="tl.maximum(x, 0.0)", before="", **more):
    """`run(x)` launches a kernel that stores `value`."""
    kernels = f"""
@triton.jit
def kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    x = tl.load(x_ptr + offsets, mask=inside)
{_block(before, 4)}
    tl.store(out_ptr + offsets, {value}, mask=inside)


def run(x, out=None, size=None):
    out = torch.empty_like(x) if out is None else out
    kernel[(triton.cdiv(x.numel(), 1024),)](x, out, size or x.numel(), BLOCK=1024)
    return out
"""
    return submission(kernels, forward, **more)


def copying(forward, **more):
    return elementwise(forward, value="x", **more)


def rowwise(body, out="torch.empty_like(x)", extra="", passed="", **more):
    """One program a row, with the row in `x`."""
    kernels = f"""
@triton.jit
def kernel(x_ptr, out_ptr, {extra}columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
{_block(body, 4)}
"""
    forward = f"""
out = {out}
block = triton.next_power_of_2(x.shape[1])
kernel[(x.shape[0],)](x, out, {passed}x.shape[1], BLOCK=block, num_warps=8)
return out
"""
    return submission(kernels, forward, **more)


def softmax(shift="tl.max(x, axis=0)", weights="tl.exp(x - shift)"):
    return rowwise(f"""
        x = tl.where(inside, x, float("-inf"))
        shift = {shift}
        weights = {weights}
        tl.store(out_ptr + offsets, weights / tl.sum(weights, axis=0), mask=inside)
    """)


def row_sum(total="tl.sum(x, axis=0)"):
    return rowwise(f"tl.store(out_ptr + row, {total})", out="x.new_empty(x.shape[0])")


def sine_of_logsumexp(top='tl.max(tl.where(inside, x, float("-inf")), axis=0)'):
    body = f"""
        x = x.to(tl.float32)
        top = {top}
        total = tl.sum(tl.where(inside, tl.exp(x - top), 0.0), axis=0)
        tl.store(out_ptr + row, tl.sin(top + tl.log(total)))
    """
    return rowwise(body, out="x.new_empty(x.shape[0])")


def layer_norm(result="normal * weight + bias", eps="1e-5", init=None, passed=None):
    body = f"""
        centered = tl.where(inside, x - tl.sum(x, axis=0) / columns, 0.0)
        normal = centered * tl.rsqrt(tl.sum(centered * centered, axis=0) / columns + {eps})
        weight = tl.load(weight_ptr + lanes, mask=inside)
        bias = tl.load(bias_ptr + lanes, mask=inside)
        tl.store(out_ptr + offsets, {result}, mask=inside)
    """
    return rowwise(
        body,
        extra="weight_ptr, bias_ptr, ",
        passed=passed or "self.norm.weight, self.norm.bias, ",
        init=init or "self.norm = nn.LayerNorm(columns)",
        parameters=", columns",
    )


def matmul(step="total += tl.dot(a, b)", accumulator="tl.float32", operands="a, b", depth=32):
    kernels = f"""
@triton.jit
def kernel(a_ptr, b_ptr, out_ptr, M, N, K, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    m = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), dtype={accumulator})
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        a = tl.load(a_ptr + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        b = tl.load(b_ptr + k[:, None] * N + n, mask=(n < N) & (k[:, None] < K), other=0.0)
        {step}
    tl.store(out_ptr + m * N + n, total, mask=(m < M) & (n < N))
"""
    forward = f"""
(M, K), N = a.shape, b.shape[1]
out = a.new_empty(M, N)
kernel[(triton.cdiv(M, 32), triton.cdiv(N, 32))]({operands}, out, M, N, K, BLOCK=32, DEPTH={depth})
return out
"""
    return submission(kernels, forward, arguments="a, b")


def scaled_linear(forward, value="x * 1.5", top=""):
    init = "self.linear = nn.Linear(K, N)"
    return elementwise(forward, value, init=init, parameters=", K, N", top=top)


def with_second(body, name):
    """A kernel on `x` and on a second tensor at `other_ptr`."""
    kernels = f"""
@triton.jit
def kernel(x_ptr, other_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    x, other = tl.load(x_ptr + offsets, mask=inside), tl.load(other_ptr + offsets, mask=inside)
{_block(body, 4)}
    tl.store(out_ptr + offsets, x, mask=inside)
"""
    launch = f"kernel[(triton.cdiv(x.numel(), 1024),)](x, {name}, out, x.numel(), BLOCK=1024)"
    return submission(kernels, f"out = torch.empty_like(x)\n{launch}\nreturn out", f"x, {name}")


_CUDA_KERNEL = """
__global__ void relu_kernel(const float* x, float* out, int size) {{
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < size) out[index] = {value};
}}
"""


def nvrtc(value="fmaxf(x[index], 0.0f)"):
    top = f'''
SOURCE = """{_CUDA_KERNEL.format(value=value)}"""
relu = torch.cuda._compile_kernel(SOURCE, "relu_kernel")
'''
    forward = """
out = torch.empty_like(x)
relu(grid=((x.numel() + 255) // 256, 1, 1), block=(256, 1, 1), args=[x, out, x.numel()])
return out
"""
    return submission("", forward, top=top)


def load_inline(before="", stream="0", value="fmaxf(x[index], 0.0f)"):
    top = f'''
from torch.utils.cpp_extension import load_inline

SOURCE = """
#include <torch/extension.h>
#include <cuda_runtime.h>
{_CUDA_KERNEL.format(value=value)}
torch::Tensor relu_cuda(torch::Tensor x) {{
    {before}
    auto out = torch::empty_like(x);
    int size = x.numel();
    relu_kernel<<<(size + 255) / 256, 256, 0, {stream}>>>(
        x.data_ptr<float>(), out.data_ptr<float>(), size);
    return out;
}}
"""
extension = load_inline(
    name="relu",
    cpp_sources="torch::Tensor relu_cuda(torch::Tensor x);",
    cuda_sources=SOURCE,
    functions=["relu_cuda"],
    verbose=True,
)
'''
    return submission("", "return extension.relu_cuda(x)", top=top)
