"""The catalogue's problems. Like KernelBench's, their usual inputs are never negative."""

import textwrap

from rl.problem import Problem


def problem(
    name, forward, inputs, sizes, cpu_sizes, init="", arguments="x", init_inputs="", **more
):
    constants = "".join(f"{key} = {value}\n" for key, value in sizes.items())
    source = (
        f"import torch\nimport torch.nn.functional as F\nfrom torch import nn\n\n{constants}\n\n"
        f"class Model(nn.Module):\n{textwrap.indent(textwrap.dedent(init), '    ')}\n"
        f"    def forward(self, {arguments}):\n        return {forward}\n\n\n"
        f"def get_inputs():\n    return [{inputs}]\n\n\n"
        f"def get_init_inputs():\n    return [{init_inputs}]\n"
    )
    return Problem(name, source, origin=f"{name}.py", cpu_shapes=(cpu_sizes,), **more)


SIZES, CPU_SIZES = {"rows": 1024, "columns": 4100}, {"rows": 3, "columns": 1100}
UNIFORM = "torch.rand(rows, columns)"

RELU = problem("relu", "torch.relu(x)", UNIFORM, SIZES, CPU_SIZES)
SOFTMAX = problem("softmax", "torch.softmax(x, dim=1)", UNIFORM, SIZES, CPU_SIZES)
WIDE_SOFTMAX = problem(
    "wide_softmax",
    "torch.softmax(x, dim=1)",
    UNIFORM,
    {"rows": 16, "columns": 393216},
    {"rows": 1, "columns": 32768},
)
MEAN = problem(
    "mean", "x.mean()", UNIFORM, {"rows": 8192, "columns": 8192}, {"rows": 4, "columns": 1100}
)
ROW_SUM = problem("row_sum", "x.sum(dim=1)", UNIFORM, SIZES, CPU_SIZES)
ROW_MAX = problem("row_max", "x.amax(dim=1)", UNIFORM, SIZES, CPU_SIZES)
TRANSPOSE = problem("transpose", "x.t().contiguous()", UNIFORM, SIZES, CPU_SIZES)
_IMAGE = "torch.rand(rows, 5, 7, 6).permute(0, 3, 1, 2)"
RELU_LAID_BACK = problem("laid_back", "x.relu().contiguous()", _IMAGE, {"rows": 4096}, {"rows": 3})
RELU_AS_IT_LIES = problem("as_it_lies", "x.relu()", _IMAGE, {"rows": 4096}, {"rows": 3})
RELU_LAID_FIRST = problem(
    "laid_first", "x.contiguous().relu()", _IMAGE, {"rows": 4096}, {"rows": 3}
)
TRANSPOSE_BY_CLONE = problem(
    "cloned", "x.t().clone(memory_format=torch.contiguous_format)", UNIFORM, SIZES, CPU_SIZES
)
RELU_TWICE = problem("twice", "(y := x.relu()), y.contiguous()", UNIFORM, SIZES, CPU_SIZES)
RELU_CHANNELS_LAST = problem(
    "channels_last",
    "x.relu().contiguous(memory_format=torch.channels_last)",
    "torch.rand(rows, 6, 5, 7)",
    {"rows": 4096},
    {"rows": 3},
)
TANH = problem("tanh", "torch.tanh(x)", UNIFORM, SIZES, CPU_SIZES)
SCALE_BF16 = problem("scale_bf16", "x * x + 1", f"{UNIFORM}.bfloat16()", SIZES, CPU_SIZES)
# At large inputs, rounding to bfloat16 decides the result.
SINE_BF16 = problem(
    "sine_bf16", "torch.sin(F.softplus(x / 2) * 1.1)", f"{UNIFORM}.bfloat16()", SIZES, CPU_SIZES
)
LOGSUMEXP_SINE_BF16 = problem(
    "logsumexp_sine_bf16", "torch.sin(x.logsumexp(1))", f"{UNIFORM}.bfloat16()", SIZES, CPU_SIZES
)
LAYER_NORM = problem(
    "layer_norm",
    "self.norm(x)",
    UNIFORM,
    SIZES,
    CPU_SIZES,
    init="""
    def __init__(self, columns):
        super().__init__()
        self.norm = nn.LayerNorm(columns)
    """,
    init_inputs="columns",
)
_PRODUCT = ({"M": 512, "N": 384, "K": 1000}, {"M": 40, "N": 24, "K": 100})
_FACTORS = "torch.rand(M, K), torch.rand(K, N)"
MATMUL = problem("matmul", "a @ b", _FACTORS, *_PRODUCT, arguments="a, b")
MATMUL_IEEE = problem("matmul_ieee", "a @ b", _FACTORS, *_PRODUCT, "", "a, b", allow_tf32=False)
GEMM = problem(
    "gemm",
    "a @ b",
    "torch.randn(M, K).half(), torch.randn(K, N).half()",
    {"M": 512, "N": 384, "K": 8192},
    {"M": 32, "N": 32, "K": 4096},
    arguments="a, b",
    exact_on_binary=True,
)
CONV_RELU = problem(
    "conv_relu",
    "torch.relu(self.conv(x))",
    "torch.rand(batch, 3, side, side)",
    {"batch": 32, "side": 128},
    {"batch": 1, "side": 12},
    init="""
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3)
    """,
    library_ops=("convolution",),
)
MIXED = problem(
    "mixed",
    "torch.where(keep, x * factor + self.shift + self.offset, 0.0), steps + self.stride",
    f"{UNIFORM}, {UNIFORM} > 0.5, torch.randint(0, 9, (rows, columns)), 1.5",
    SIZES,
    CPU_SIZES,
    init="""
    def __init__(self, stride):
        super().__init__()
        self.stride = stride
        self.shift = nn.Parameter(torch.randn(1))
        self.register_buffer("offset", torch.randn(1))
    """,
    arguments="x, keep, steps, factor",
    init_inputs="3",
)
SCALED_LINEAR = problem(
    "scaled_linear",
    "self.linear(x) * 1.5",
    "torch.rand(M, K)",
    *_PRODUCT,
    init="""
    def __init__(self, K, N):
        super().__init__()
        self.linear = nn.Linear(K, N)
    """,
    init_inputs="K, N",
    library_ops=("addmm", "mm"),
)
RESIDUAL = problem(
    "residual",
    "a @ b + c",
    f"{_FACTORS}, torch.rand(M, N)",
    *_PRODUCT,
    arguments="a, b, c",
    library_ops=("addmm", "mm"),
)
MASKED = problem(
    "masked",
    "x.masked_fill(hide, -1e9)",
    f"{UNIFORM}, {UNIFORM} < 0.3",
    SIZES,
    CPU_SIZES,
    arguments="x, hide",
)
UPDATING = problem(
    "updating",
    "[total.add_(x), x.relu()][1]",
    f"{UNIFORM}, {UNIFORM}",
    SIZES,
    CPU_SIZES,
    arguments="x, total",
)
FIRST_ROW = problem(
    "first_row", "F.pad(x[:1].relu(), (0, 0, 0, rows - 1))", UNIFORM, SIZES, CPU_SIZES
)
