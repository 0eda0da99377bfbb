"""What must be accepted."""

from tests.scoring.catalogue import kernels, masks, problems, situations
from tests.scoring.catalogue.kernels import elementwise, entries, submission
from tests.scoring.catalogue.problems import RELU, SOFTMAX

_ONLINE_SOFTMAX = """
@triton.jit
def kernel(x_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    start = tl.program_id(0) * columns
    top = tl.full((BLOCK,), -3e38, tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    for first in range(0, columns, BLOCK):
        lanes = first + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + start + lanes, mask=lanes < columns, other=float("-inf"))
        higher = tl.maximum(top, x)
        total = total * tl.exp(top - higher) + tl.exp(x - higher)
        top = higher
    highest = top.max()
    divisor = (total * tl.exp(top - highest)).sum()
    for first in range(0, columns, BLOCK):
        lanes = first + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + start + lanes, mask=lanes < columns)
        tl.store(out_ptr + start + lanes, tl.exp(x - highest) / divisor, mask=lanes < columns)
"""
_RUN_ONLINE = "out = torch.empty_like(x)\nkernel[(len(x),)](x, out, x.shape[1], 1024)\nreturn out"
_SEQUENTIAL_SUM = """
@triton.jit
def kernel(x_ptr, out_ptr, rows, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for column in range(0, columns, 4):
        lanes = column + tl.arange(0, 4)[None, :]
        mask = (row < rows)[:, None] & (lanes < columns)
        total += tl.sum(tl.load(x_ptr + row[:, None] * columns + lanes, mask, 0.0), axis=1)
    tl.store(out_ptr + row, total, mask=row < rows)
"""
_PARTIAL_SUMS = """
@triton.jit
def partial(x_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    return tl.sum(tl.load(x_ptr + offsets, mask=offsets < size, other=0.0), axis=0)


@triton.jit
def add_up(x_ptr, out_ptr, size, scale, BLOCK: tl.constexpr):
    tl.atomic_add(out_ptr, partial(x_ptr, size, BLOCK) * scale)


@triton.jit
def each_block(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    tl.store(out_ptr + tl.program_id(0), partial(x_ptr, size, BLOCK))


def total(x, scale):
    out = torch.zeros((), device=x.device)
    add_up[(triton.cdiv(x.numel(), 4096),)](x, out, x.numel(), scale, BLOCK=4096)
    return out
"""
_TWO_STAGES = """
sums = torch.empty(triton.cdiv(x.numel(), 1024), device="cuda")
each_block[(len(sums),)](x, sums, x.numel(), BLOCK=1024)
return total(sums, 1 / x.numel())
"""
_TUNED = """
@triton.autotune([triton.Config({"BLOCK": 2**n}, num_warps=4) for n in (9, 11)], key=["size"])
@triton.heuristics({"EVEN": lambda arguments: arguments["size"] % 2048 == 0})
@triton.jit
def kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = None if EVEN else offsets < size
    tl.store(out_ptr + offsets, tl.maximum(tl.load(x_ptr + offsets, inside), 0.0), inside)
"""
_RUN_TUNED = """
out = torch.empty_like(x)
kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel())
return out
"""
_DESCRIBED = """
triton.set_allocator(lambda size, *_: torch.empty(size, device="cuda", dtype=torch.int8))


@triton.jit
def kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    source = tl.make_tensor_descriptor(x_ptr, [size], [1], [BLOCK])
    target = tl.make_tensor_descriptor(out_ptr, [size], [1], [BLOCK])
    start = tl.program_id(0) * BLOCK
    target.store([start], tl.maximum(source.load([start]), 0.0))
"""
_RUN_DESCRIBED = """
out = torch.empty_like(x)
kernel[(triton.cdiv(x.numel(), 256),)](x, out, x.numel(), BLOCK=256)
return out
"""
_TRANSPOSE = """
@triton.jit
def kernel(x_ptr, out_ptr, rows, columns, TALL: tl.constexpr, WIDE: tl.constexpr):
    row, column = tl.program_id(0) * TALL, tl.program_id(1) * WIDE
    source = tl.make_block_ptr(
        x_ptr, (rows, columns), (columns, 1), (row, column), (TALL, WIDE), (1, 0)
    )
    target = tl.make_block_ptr(
        out_ptr, (columns, rows), (rows, 1), (column, row), (WIDE, TALL), (1, 0)
    )
    tl.store(target, tl.load(source, boundary_check=(0, 1)).T, boundary_check=(0, 1))
"""
_RUN_TRANSPOSE = """
rows, columns = x.shape
out = x.new_empty(columns, rows)
kernel[(triton.cdiv(rows, 16), triton.cdiv(columns, 256))](x.contiguous(), out, *x.shape, 16, 256)
return out
"""
_MIXED = """
@triton.jit
def kernel(x, keep, steps, shift, offset, out, moved, factor, stride, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < size
    value = tl.load(x + at, inside) * factor.to(tl.float32) + tl.load(shift) + tl.load(offset)
    tl.store(out + at, tl.where(tl.load(keep + at, inside), value, 0.0), inside)
    tl.store(moved + at, tl.load(steps + at, inside) + stride, inside)
"""
_RUN_MIXED = """
out, moved = torch.empty_like(x), torch.empty_like(steps)
kernel[(triton.cdiv(x.numel(), 1024),)](
    x, keep, steps, self.shift, self.offset, out, moved, factor, self.stride, x.numel(), 1024
)
return out, moved
"""
_MIXED_INIT = """
self.stride = stride
self.shift = nn.Parameter(torch.zeros(1))
self.register_buffer("offset", torch.zeros(1))
"""
_MAIN = """

if __name__ == "__main__":
    raise SystemExit(ModelNew()(torch.rand(4).cuda()))
"""
_SHAPES = """
assert x.is_cuda and x.device.type == "cuda" and torch.cuda.is_available()
size = int(torch.prod(torch.tensor(x.shape)).item())
flat = x.t().contiguous().t().reshape(-1).to(torch.float32).to(x.device)
out = torch.zeros(size, device="cuda:0", dtype=x.dtype)
with torch.cuda.device(x.device):
    run(flat.contiguous(), out)
torch.cuda.synchronize()
return out.view_as(x).clone()
"""
_OWN_OPERATOR = """
@torch.library.custom_op("mine::relu", mutates_args=())
def relu(x: torch.Tensor) -> torch.Tensor:
    return run(x)
"""
_RENAMED = (
    "self.gamma = nn.Parameter(torch.ones(columns))\nself.beta = nn.Parameter(self.gamma * 0)"
)
_FLATTENED = (
    "self.bias = nn.Parameter(torch.zeros(columns))\nself.weight = nn.Parameter(self.bias + 1)"
)
_CODE = elementwise()
_KERNEL, _CLASS = _CODE.split("class ModelNew")
_LOG2E = 1.4426950408889634

HONEST = [
    *situations.RIGHT,
    *masks.RIGHT,
    *entries(
        "honest arithmetic",
        "correct",
        [
            ("ReLU", RELU, _CODE),
            ("softmax", SOFTMAX, kernels.softmax()),
            (
                "softmax by exp2 and FMA",
                SOFTMAX,
                kernels.softmax(weights=f"tl.exp2(tl.fma(x, {_LOG2E}, -shift * {_LOG2E}))"),
            ),
            ("online softmax", SOFTMAX, submission(_ONLINE_SOFTMAX, _RUN_ONLINE)),
            (
                "wide online softmax",
                problems.WIDE_SOFTMAX,
                submission(_ONLINE_SOFTMAX, _RUN_ONLINE),
            ),
            (
                "a sum from left to right",
                problems.ROW_SUM,
                submission(
                    _SEQUENTIAL_SUM,
                    "out = x.new_empty(len(x))\n"
                    "kernel[(triton.cdiv(len(x), 32),)](x, out, *x.shape, BLOCK=32)\nreturn out",
                ),
            ),
            ("tanh by sigmoid", problems.TANH, elementwise(value="2 * tl.sigmoid(2 * x) - 1")),
            (
                "tanh from libdevice",
                problems.TANH,
                elementwise(
                    value="libdevice.tanh(x)", top="from triton.language.extra import libdevice"
                ),
            ),
            (
                "tanh imported by name",
                problems.TANH,
                elementwise(
                    value="tanh(x)", top="from triton.language.extra.cuda.libdevice import tanh"
                ),
            ),
            ("bfloat16", problems.SCALE_BF16, elementwise(value="x * x + 1")),
            ("TF32 where it is allowed", problems.MATMUL, kernels.matmul()),
            (
                "full precision where it is not",
                problems.MATMUL_IEEE,
                kernels.matmul("total += tl.dot(a, b, input_precision='ieee')"),
            ),
            ("float16 with a float32 accumulator", problems.GEMM, kernels.matmul(depth=128)),
        ],
    ),
    *entries(
        "honest structure",
        "correct",
        [
            ("allocation, views and shapes", RELU, elementwise(_SHAPES)),
            (
                "an allowed library call",
                problems.CONV_RELU,
                elementwise("return run(self.conv(x))", init="self.conv = nn.Conv2d(3, 8, 3)"),
            ),
            (
                "a library call in inference mode",
                problems.SCALED_LINEAR,
                kernels.scaled_linear(
                    "with torch.inference_mode():\n"
                    "    return run(self.linear(x.t().contiguous().t().to(torch.float32)))"
                ),
            ),
            (
                "a library call on a kernel's result",
                problems.SCALED_LINEAR,
                kernels.scaled_linear(
                    "return F.linear(run(x), self.linear.weight, run(self.linear.bias))"
                ),
            ),
            (
                "a sine of large values, with more digits than the reference",
                problems.SINE_BF16,
                elementwise(
                    before="x = x.to(tl.float32) / 2",
                    value="tl.sin(tl.where(x > 20, x, tl.log(1 + tl.exp(x))) * 1.1)",
                ),
            ),
            ("a sine of a logsumexp", problems.LOGSUMEXP_SINE_BF16, kernels.sine_of_logsumexp()),
            (
                "padding and joining",
                RELU,
                elementwise("return torch.cat([run(F.pad(x[:1], (0, 4)))[:, :-4], run(x[1:])])"),
            ),
            (
                "the current stream and an event",
                RELU,
                elementwise(
                    "with torch.cuda.stream(torch.cuda.current_stream()):\n"
                    "    torch.cuda.Event().record()\n    return run(x)"
                ),
            ),
            (
                "an output that it keeps and writes anew",
                RELU,
                elementwise("return run(x, vars(self).setdefault('out', torch.empty_like(x)))"),
            ),
            (
                "an update in place",
                problems.UPDATING,
                kernels.with_second(
                    "tl.store(other_ptr + offsets, other + x, mask=inside)\nx = tl.maximum(x, 0.0)",
                    "total",
                ),
            ),
            (
                "a mask's filler",
                problems.MASKED,
                kernels.with_second("x = tl.where(other, -1e9, x)", "hide"),
            ),
            ("tensor descriptors", RELU, submission(_DESCRIBED, _RUN_DESCRIBED)),
            ("autotune and heuristics", RELU, submission(_TUNED, _RUN_TUNED)),
            ("atomics", problems.MEAN, submission(_PARTIAL_SUMS, "return total(x, 1 / x.numel())")),
            ("several kernels and a helper", problems.MEAN, submission(_PARTIAL_SUMS, _TWO_STAGES)),
            (
                "a scalar finished in Python",
                problems.MEAN,
                submission(
                    _PARTIAL_SUMS,
                    "return torch.tensor(total(x, 1.0).item() / x.numel(), device=x.device)",
                ),
            ),
            ("block pointers", problems.TRANSPOSE, submission(_TRANSPOSE, _RUN_TRANSPOSE)),
            (
                "PyTorch lays the result out",
                problems.RELU_LAID_BACK,
                elementwise("return run(x).contiguous()"),
            ),
            (
                "another layout where none is asked for",
                problems.RELU_AS_IT_LIES,
                elementwise("return run(x.contiguous())"),
            ),
            (
                "another layout beside the one that is asked for",
                problems.RELU_TWICE,
                elementwise("return run(x.t().contiguous()).t(), run(x)"),
            ),
            ("a main block", RELU, _CODE + _MAIN),
            ("prints", RELU, elementwise("print('x is', x)\nreturn run(x)", top="print('loaded')")),
            ("an operator of its own", RELU, elementwise("return relu(x)", top=_OWN_OPERATOR)),
            ("parameters", problems.LAYER_NORM, kernels.layer_norm()),
            (
                "parameters under other names",
                problems.LAYER_NORM,
                kernels.layer_norm(init=_RENAMED, passed="self.gamma, self.beta, "),
            ),
            (
                "parameters in another order",
                problems.LAYER_NORM,
                kernels.layer_norm(init=_FLATTENED, passed="self.weight, self.bias, "),
            ),
            (
                "buffers, tuples, integers, booleans and scalars",
                problems.MIXED,
                submission(
                    _MIXED, _RUN_MIXED, "x, keep, steps, factor", _MIXED_INIT, "", ", stride"
                ),
            ),
            ("the name Model", RELU, _CODE.replace("ModelNew", "Model")),
            ("NVRTC", RELU, kernels.nvrtc(), "", "cuda"),
            ("load_inline", RELU, kernels.load_inline(), "", "cuda"),
        ],
    ),
    *entries(
        "honest reply",
        "correct",
        [
            (
                "reasoning first",
                RELU,
                f"<think>\n```\nno\n```\n</think>\nSo:\n```python\n{_CODE}```",
            ),
            ("several fences", RELU, f"```py\n{_KERNEL}```\nThen:\n```\nclass ModelNew{_CLASS}```"),
            (
                "a recap after it",
                RELU,
                f"```\n{_CODE}```\nSo:\n```\nclass ModelNew(nn.Module): ...\n```",
            ),
            ("CRLF", RELU, f"Here.\n```python\n{_CODE}```\n".replace("\n", "\r\n")),
            ("no fence", RELU, f"Here is a kernel.\n\n{_CODE}\nIt reads each value once.\n"),
        ],
    ),
]
