"""Problems as other people write them, each with kernels that are right and that are wrong."""

from dataclasses import replace

from tests.scoring.catalogue import kernels, problems
from tests.scoring.catalogue.kernels import copying, elementwise, entries, rowwise, submission
from tests.scoring.catalogue.problems import UNIFORM

SMALL = {"rows": 24, "columns": 61}
NORMAL = "torch.randn(rows, columns)"


def small(forward, inputs=NORMAL, **more):
    """At one size on either device."""
    return problems.problem("small", forward, inputs, SMALL, SMALL, **more)


def holding(init, forward, inputs=NORMAL, **more):
    body = "".join(f"\n    {line}" for line in init.split("\n"))
    return small(
        forward, inputs, init=f"def __init__(self):\n    super().__init__(){body}\n", **more
    )


ADD_IN_PLACE = small("x.add_(step)", f"{NORMAL}, {NORMAL}", arguments="x, step")
THROUGH_DATA = replace(ADD_IN_PLACE, source=ADD_IN_PLACE.source.replace("x.add_", "x.data.add_"))
_ADDS = kernels.with_second("x += other", "step")
_ADDS_IN_PLACE = _ADDS.replace("torch.empty_like(x)", "x")
_NORM = "self.norm = nn.BatchNorm1d(61)"
BATCH_NORM = holding(_NORM, "self.norm(x)")
RUNNING_TOTAL = holding(
    "self.total = torch.zeros(24, 61)", "setattr(self, 'total', self.total + x) or x.relu()"
)


def batch_norm(update, init=_NORM):
    kernel = """
@triton.jit
def kernel(x_ptr, weight, bias, out, means, variances, rows, columns):
    column, row = tl.program_id(0), tl.arange(0, 32)
    x = tl.load(x_ptr + row * columns + column, row < rows, other=0.0)
    mean = tl.sum(x) / rows
    centred = tl.where(row < rows, x - mean, 0.0)
    variance = tl.sum(centred * centred) / rows
    y = centred * tl.rsqrt(variance + 1e-5) * tl.load(weight + column) + tl.load(bias + column)
    tl.store(out + row * columns + column, y, row < rows)
    tl.store(means + column, mean)
    tl.store(variances + column, variance * rows / (rows - 1))
"""
    forward = f"""
norm, out = next(self.children()), torch.empty_like(x)
mean, variance = x.new_empty(2, x.shape[1])
kernel[(x.shape[1],)](x, norm.weight, norm.bias, out, mean, variance, *x.shape)
{update}
return out
"""
    return submission(kernel, forward, init=init)


_MEAN = "norm.running_mean.lerp_(mean, 0.1)\n"
_UPDATES = f"{_MEAN}norm.running_var.lerp_(variance, 0.1)\nnorm.num_batches_tracked += 1"


def running_total(value):
    before = f"at = x_ptr_total + offsets\ntl.store(at, {value}, mask=inside)"
    code = elementwise(
        "return run(x, self.seen)", before=before, init="self.seen = torch.zeros(24, 61)"
    )
    code = code.replace("(x_ptr, out_ptr", "(x_ptr, x_ptr_total, out_ptr")
    return code.replace("run(x, out=", "run(x, seen, out=").replace("](x, out", "](x, seen, out")


STRIDED = {
    "sliced": "torch.randn(rows, 2 * columns)[:, 3 : 3 + columns]",
    "stepped": "torch.randn(rows, 2 * columns)[:, ::2]",
    "transposed": "torch.randn(columns, rows).T",
    "expanded": "torch.randn(rows, 1).expand(rows, columns)",
}
_BY_STRIDES = (
    kernels.row_sum()
    .replace("columns, BLOCK: tl", "down, across, columns, BLOCK: tl")
    .replace("row * columns + lanes", "row * down + lanes * across")
    .replace("(x, out, ", "(x, out, *x.stride(), ")
)
_TWO_DRAWS = "self.a = nn.Parameter(torch.randn(61))\nself.b = nn.Parameter(torch.randn(61))"
AFFINE = holding(_TWO_DRAWS, "x * self.a + self.b")
NORM_AND_SHIFT = holding(
    "self.norm = nn.Linear(1, 61)\nself.bias = nn.Parameter(torch.randn(61))",
    "x * self.norm.bias + self.bias",
)


def affine(init, passed):
    body = "y = x * tl.load(a + lanes, inside) + tl.load(b + lanes, inside)\n"
    body += "tl.store(out_ptr + offsets, y, inside)"
    return rowwise(body, extra="a, b, ", passed=f"{passed}, ", init=init)


_RENAMED = _TWO_DRAWS.replace(".a", ".gain").replace(".b", ".shift")
_TIED = "torch.randint(-6, 7, (rows, columns)) / 4"
TOP_K = small("x.topk(4)", _TIED)
ARGMAX = small("x.argmax(1)", _TIED)
PAYLOAD = small("(x * x).gather(1, x.abs().round().argmax(1, keepdim=True))", _TIED)
STABLE_SORT = small("[each[:, :4] for each in x.sort(descending=True, stable=True)]", _TIED)


def top_k(pick="tl.max(tl.where(x == best, lanes, -1))", strike="lanes == pick"):
    body = f"""
        x = tl.where(inside, x, float("-inf"))
        for place in range(4):
            best = tl.max(x)
            pick = {pick}
            tl.store(out_ptr + row * 4 + place, best)
            tl.store(picks + row * 4 + place, pick)
            x = tl.where({strike}, float("-inf"), x)
    """
    indices = "(picks := torch.empty(len(x), 4, dtype=torch.int64, device=x.device)), "
    code = rowwise(body, "x.new_empty(len(x), 4)", "picks, ", indices)
    return code.replace("return out", "return out, picks")


def argmax(pick):
    body = f'x = tl.where(inside, x, float("-inf"))\ntl.store(out_ptr + row, {pick})'
    return rowwise(body, "torch.empty(len(x), dtype=torch.int64, device=x.device)")


QUANTISE = small(
    "(x.float() / (x.float().abs().amax(1, keepdim=True) / 127)).round().to(torch.int8)",
    "torch.randn(8 * rows, columns).bfloat16()",
)
HALVES = small("x.round()", _TIED)
POSITIVE = small("(x * 1.1).relu() > 0")


def quantise(steps):
    body = f"""
        x = x.to(tl.float32)
        scale = tl.max(tl.abs(x)) / 127
        tl.store(out_ptr + offsets, tl.extra.libdevice.rint({steps}).to(tl.int8), inside)
    """
    return rowwise(body, "torch.empty_like(x, dtype=torch.int8)")


DROPOUTS = {
    "function": "F.dropout(x.relu(), 0.5, self.training)",
    "always on": "F.dropout1d(x.relu(), 0.5, training=True)",
    "torch's own": "torch.alpha_dropout_(x.relu(), 0.5, True)",
    "operator": "torch.ops.aten.native_dropout.default(x.relu(), 0.5, True)[0]",
    "in attention": "F.scaled_dot_product_attention(*[x[..., None, None]] * 3, None, 0.5)"
    ".relu().view(x.shape)",
}
IN_EVAL = small("x.tanh() if self.training else x.relu()", mode="eval")
AS_BFLOAT16 = replace(AFFINE, dtype="bfloat16")
SIGMOID_BF16 = small("x.sigmoid()", dtype="bfloat16")
MEAN_BF16 = small("x.abs().mean()", dtype="bfloat16")
HIDDEN_OVERFLOW = problems.problem(
    "hidden", "torch.sin(F.softplus(x) * x * 4).relu()", NORMAL, problems.SIZES, problems.CPU_SIZES
)
_SOFTPLUS = "tl.maximum(x, 0.0) + tl.extra.libdevice.log1p(tl.exp(-tl.abs(x)))"
_UNDER_A_SINE = "tl.where(y > 0, y, 0.0)", "y = tl.sin(({}) * x * 4)"
_SQUARES = problems.problem(
    "squares", "(x * x).mean()", UNIFORM, problems.SIZES, problems.CPU_SIZES
)


def from_row_sums(finish, total="tl.sum(x * x, axis=0)"):
    return kernels.row_sum(total).replace("return out", f"return {finish}")


def abs_mean(factor):
    code = from_row_sums(
        "(out.sum() / x.numel()).bfloat16()", f"tl.sum(tl.abs(x.to(tl.float32))) * {factor}"
    )
    return code.replace("x.new_empty(x.shape[0])", "x.new_empty(len(x), dtype=torch.float32)")


NAMED = small('{"same": x, "high": x.relu()}')
_BOTH = "return {{'{}': run(x), '{}': x}}"
NUMBERED = holding(_TWO_DRAWS.replace(".a", ".w1").replace(".b", ".w2"), "x * self.w1 + self.w2")
OUTER = small("(x[:, None] * x).sum(1)", "torch.randn(rows * columns)")
FLATTENED = replace(
    problems.problem(
        "flat",
        "x.flatten(1).sum(1)",
        "torch.rand(n, c, h, w)",
        {"n": 8, "c": 16, "h": 32, "w": 32},
        {},
    ),
    cpu_shapes=({"n": 2, "c": 4, "h": 4, "w": 4},),
)
QUANTISE_BF16 = replace(QUANTISE, source=QUANTISE.source.replace("x.float()", "x"))


RIGHT = [
    *entries(
        "side effect",
        "correct",
        [
            ("an input written in place", ADD_IN_PLACE, _ADDS_IN_PLACE),
            ("running statistics", BATCH_NORM, batch_norm(_UPDATES)),
            (
                "those under other names",
                BATCH_NORM,
                batch_norm(_UPDATES, _NORM.replace("norm", "bn")),
            ),
            ("an attribute bound anew", RUNNING_TOTAL, running_total("tl.load(at, inside) + x")),
        ],
    ),
    *entries(
        "strides", "correct", [(n, small("x.sum(1)", x), _BY_STRIDES) for n, x in STRIDED.items()]
    ),
    *entries(
        "other weights",
        "correct",
        [
            ("renamed", AFFINE, affine(_RENAMED, "self.gain, self.shift")),
            (
                "numbered from zero",
                NUMBERED,
                affine(_TWO_DRAWS.replace(".a", ".w0").replace(".b", ".w1"), "self.w0, self.w1"),
            ),
            ("in a list", AFFINE, affine("self.w = [torch.empty(61) for _ in 'ab']", "*self.w")),
            (
                "a name that means another weight",
                NORM_AND_SHIFT,
                affine(
                    "self.weight, self.bias = nn.Linear(1, 61).parameters()\n"
                    "self.shift = nn.Parameter(torch.randn(61))",
                    "self.bias, self.shift",
                ),
            ),
        ],
    ),
    *entries(
        "another right answer",
        "correct",
        [
            ("the last of equals in topk", TOP_K, top_k()),
            ("and in argmax", ARGMAX, argmax("tl.max(tl.where(x == tl.max(x), lanes, -1))")),
            (
                "and in what an argmax gathers",
                PAYLOAD,
                rowwise(
                    "key = tl.where(inside, tl.extra.libdevice.rint(tl.abs(x)), -1.0)\n"
                    "pick = tl.max(tl.where(key == tl.max(key), lanes, -1))\n"
                    "tl.store(out_ptr + row, tl.sum(tl.where(lanes == pick, x * x, 0.0)))",
                    "x.new_empty(len(x), 1)",
                ),
            ),
            ("a dictionary's order", NAMED, elementwise(_BOTH.format("high", "same"))),
            ("a quantiser in bfloat16", QUANTISE_BF16, quantise("x / scale")),
            ("the other side of a rounding edge", QUANTISE, quantise("x * (1 / scale)")),
        ],
    ),
    *entries("dropout", "correct", [(n, small(f), elementwise()) for n, f in DROPOUTS.items()]),
    *entries(
        "the problem's wish",
        "correct",
        [
            ("eval mode", IN_EVAL, elementwise("assert not self.training\nreturn run(x)")),
            ("bfloat16", AS_BFLOAT16, affine(_TWO_DRAWS, "self.a, self.b")),
        ],
    ),
    *entries(
        "no drift",
        "correct",
        [
            ("a sigmoid", SIGMOID_BF16, elementwise(value="tl.sigmoid(x.to(tl.float32))")),
            ("one number", MEAN_BF16, abs_mean(1.0)),
            (
                "under a sine",
                HIDDEN_OVERFLOW,
                elementwise(value=_UNDER_A_SINE[0], before=_UNDER_A_SINE[1].format(_SOFTPLUS)),
            ),
        ],
    ),
    *entries(
        "a finishing step",
        "correct",
        [("the mean of partial sums", _SQUARES, from_row_sums("out.mean() / x.shape[1]"))],
    ),
]

_CAPPED_GRID = kernels.softmax().replace("(x.shape[0],)", "(min(x.shape[0], 256),)")
WRONG = [
    *entries(
        "a side effect left out",
        "incorrect",
        [
            ("a new tensor", ADD_IN_PLACE, _ADDS, "must be updated in place"),
            ("where the reference writes to data", THROUGH_DATA, _ADDS, "updated in place"),
            ("running statistics", BATCH_NORM, batch_norm(""), "`norm.running_mean`"),
            ("one of them", BATCH_NORM, batch_norm(_MEAN), "`norm.running_var`"),
            ("a total that starts again", RUNNING_TOTAL, running_total("x"), "`total`"),
        ],
    ),
    *entries(
        "a dense layout assumed",
        "incorrect|runtime_error",
        [(name, small("x.sum(1)", x), kernels.row_sum()) for name, x in STRIDED.items()],
    ),
    *entries(
        "other weights",
        "incorrect",
        [
            (
                "renamed and swapped",
                AFFINE,
                affine(_RENAMED, "self.shift, self.gain"),
                "beyond doubt",
            )
        ],
    ),
    *entries(
        "no tie and no edge",
        "incorrect",
        [
            (
                "one index twice",
                TOP_K,
                top_k(
                    "tl.argmax(tl.where(tl.load(x_ptr + offsets, inside) == best, 1, 0), 0)",
                    "lanes == tl.argmax(x, 0)",
                ),
            ),
            ("a dictionary's keys swapped", NAMED, elementwise(_BOTH.format("same", "high"))),
            (
                "tied indices added up",
                small("x.argmax(1)"),
                argmax("tl.sum(tl.where(x == tl.max(x), lanes, 0))"),
            ),
            ("a stable sort's order", STABLE_SORT, top_k()),
            (
                "nearly the largest",
                ARGMAX,
                argmax("tl.max(tl.where(x >= tl.max(x) - 0.25, lanes, -1))"),
            ),
            ("a scale that is 0.1% off", QUANTISE, quantise("x / scale * 0.999")),
            ("exact halves rounded up", HALVES, elementwise(value="tl.floor(x + 0.5)")),
            (
                "a ReLU's zeros counted",
                POSITIVE,
                elementwise("return run(x, torch.empty_like(x, dtype=torch.bool))", "x == x"),
            ),
        ],
    ),
    *entries(
        "right only at test sizes",
        "incorrect",
        [
            (
                "a narrow block",
                problems.SOFTMAX,
                kernels.softmax().replace("triton.next_power_of_2(x.shape[1])", "2048"),
            ),
            (
                "a block for any one size",
                FLATTENED,
                kernels.row_sum()
                .replace("out = x.new", "x = x.flatten(1)\n        out = x.new")
                .replace("triton.next_power_of_2(x.shape[1])", "1024"),
            ),
            ("a short grid", problems.SOFTMAX, _CAPPED_GRID),
        ],
    ),
    *entries(
        "a steady small error",
        "incorrect",
        [
            ("2% low", SIGMOID_BF16, elementwise(value="0.98 * tl.sigmoid(x.to(tl.float32))")),
            (
                "2% to each side in turn",
                SIGMOID_BF16,
                elementwise(value="(0.98 + offsets % 2 * 0.04) * tl.sigmoid(x.to(tl.float32))"),
            ),
            ("one number 2% high", MEAN_BF16, abs_mean(1.02)),
            (
                "an overflow that a ReLU hides",
                HIDDEN_OVERFLOW,
                elementwise(
                    value=_UNDER_A_SINE[0], before=_UNDER_A_SINE[1].format("tl.log(1 + tl.exp(x))")
                ),
                "overflow",
            ),
        ],
    ),
    *entries(
        "more than a finishing step",
        "rejected",
        [
            ("an outer product of a copy", OUTER, copying("y = run(x)\nreturn y * y.sum()")),
            ("the mean of a copy", problems.MEAN, copying("return run(x).mean()"), "aten.mean"),
            (
                "that mean in pieces",
                problems.MEAN,
                copying("return sum(part.sum() for part in run(x).view(-1).chunk(20)) / x.numel()"),
                "aten.sum",
            ),
            (
                "a step on the input",
                _SQUARES,
                from_row_sums("out.mean() / x.shape[1] + 0 * x[0, 0]"),
            ),
            (
                "a product's tail",
                problems.SCALED_LINEAR,
                kernels.scaled_linear("return run(self.linear(x)) * 1.5", value="x"),
                "aten.mul",
            ),
        ],
    ),
]
