"""The operators that the teacher knows, one entry each.

An entry is lines of Triton over the operator's arguments, by their names in ATen's schema. `x` is
the first and `y` the result, which a bare expression also sets. A line that reads an argument of
None is left out. SUM, MAX, MIN, CUMSUM and CUMPROD work along the entry's dimensions, of which N
is the count and INDEX the position; ACROSS is a sum along all the others. In a window, INDEX is the
place of the result and SOURCE that of the element read. `y1` and `y2` are further results.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

Args = Mapping[str, Any]
# None where these arguments are not covered.
Text = str | Callable[[Args], str | None]


class Entry(NamedTuple):
    text: Text
    over: Callable[[Args, int], Sequence[int]] = lambda args, rank: ()
    """The dimensions, given the rank."""
    by_channel: bool = False
    """Its vectors have one value for each index of dimension 1."""


# The line MOMENTS sets `mean`, `var` and the centred `y`.
MOMENTS = "mean = SUM(x) / N\ny = x - mean\nvar = SUM(y * y) / N"
# A long row is read once for both. The difference cancels, so it is taken in float64.
LONG_MOMENTS = """\
wide = x.to(tl.float64)
mean = SUM(wide) / N
var = tl.maximum(SUM(wide * wide) / N - mean * mean, 0.0).to(tl.float32)
mean = mean.to(tl.float32)
y = x - mean"""

_AFFINE = "y * weight\ny + bias"
_NORMALISE = f"MOMENTS\ny * tl.rsqrt(var + eps)\n{_AFFINE}"
_WITH_RUNNING = f"(x - running_mean) * tl.rsqrt(running_var + eps)\n{_AFFINE}"
_TRACK = """
y1 = running_mean + momentum * (mean - running_mean)
y2 = running_var + momentum * (var * N / (N - 1) - running_var)"""
_SOFTPLUS = "tl.where(x > 20, x, libdevice.log1p(tl.exp(x)))"
_HARD_GATE = "tl.minimum(tl.maximum(x + 3.0, 0.0), 6.0) / 6.0"
_GELU_TANH = "libdevice.tanh(0.79788456 * (self + 0.044715 * self * self * self))"
_POWERS = {1: "x", 2: "x * x", 3: "x * x * x", 0.5: "tl.sqrt(x)", -0.5: "tl.rsqrt(x)"}
_POWERS |= {-1: "1.0 / x", -2: "1.0 / (x * x)"}
_NORMS = {1: "SUM(tl.abs(x))", 2: "tl.sqrt(SUM(x * x))", float("inf"): "MAX(tl.abs(x))"}


def _times(name: str) -> Callable[[Args], str]:
    return lambda args: "" if args.get(name, 1) == 1 else f" * {name}"


def _elu(args: Args) -> str:
    below = f"libdevice.expm1(x{_times('input_scale')(args)}){_times('alpha')(args)}"
    return f"tl.where(x > 0, x, {below}){_times('scale')(args)}"


_ELEMENTWISE: dict[str, Text] = {
    **{op: f"tl.{op}(x)" for op in ("abs", "exp", "exp2", "log", "log2", "sqrt", "rsqrt")},
    **{op: f"tl.{op}(x)" for op in ("sin", "cos", "erf", "sigmoid", "floor", "ceil")},
    **{op: f"libdevice.{op}(x)" for op in ("tanh", "expm1", "log1p", "atan", "sinh", "cosh")},
    **dict.fromkeys(("clone", "contiguous", "detach", "to"), "x"),
    "add": lambda a: f"x + other{_times('alpha')(a)}",
    "sub": lambda a: f"x - other{_times('alpha')(a)}",
    "mul": "x * other",
    "div": lambda a: None if a.get("rounding_mode") else "x / other",
    "pow": lambda a: _POWERS.get(a["exponent"], "libdevice.pow(x * 1.0, exponent * 1.0)"),
    "neg": "-x",
    "reciprocal": "1.0 / x",
    **dict.fromkeys(("sign", "sgn"), "tl.where(x > 0, 1.0, tl.where(x < 0, -1.0, 0.0))"),
    "maximum": "tl.maximum(x, other)",
    "minimum": "tl.minimum(x, other)",
    "clamp": "x\ntl.maximum(y, min)\ntl.minimum(y, max)",
    "where": "tl.where(condition, self, other)",
    "masked_fill": "tl.where(mask, value, x)",
    "lerp": "x + weight * (end - x)",
    "addcmul": "x + value * tensor1 * tensor2",
    "relu": "tl.maximum(x, 0.0)",
    "leaky_relu": "tl.where(x > 0, x, x * negative_slope)",
    "threshold": "tl.where(x <= threshold, value, x)",
    "hardtanh": "tl.minimum(tl.maximum(x, min_val), max_val)",
    "hardsigmoid": _HARD_GATE,
    "hardswish": f"x * {_HARD_GATE}",
    "silu": "x * tl.sigmoid(x)",
    "mish": "e = tl.exp(x)\nn = e * (e + 2.0)\ntl.where(x > 20, x, x * (n / (n + 2.0)))",
    "elu": _elu,
    "selu": "1.05070099 * tl.where(x > 0, x, 1.67326324 * libdevice.expm1(x))",
    "celu": "tl.where(x > 0, x, alpha * libdevice.expm1(x / alpha))",
    "log_sigmoid": "tl.minimum(x, 0.0) - libdevice.log1p(tl.exp(-tl.abs(x)))",
    "xlogy": "tl.where(x == 0, 0.0, x * tl.log(other * 1.0))",
    "gelu": lambda a: (
        f"0.5 * x * (1.0 + {_GELU_TANH})"
        if a["approximate"] == "tanh"
        else "0.5 * x * (1.0 + tl.erf(x * 0.70710678))"
    ),
    "softplus": lambda a: (
        _SOFTPLUS
        if (a["beta"], a["threshold"]) == (1, 20)
        else "tl.where(x * beta > threshold, x, libdevice.log1p(tl.exp(x * beta)) / beta)"
    ),
    # In a gradient, `x` is the gradient of the result.
    "threshold_backward": "tl.where(self <= threshold, 0.0, x)",
    "leaky_relu_backward": "tl.where(self > 0, x, x * negative_slope)",
    "hardtanh_backward": "tl.where((self > min_val) & (self < max_val), x, 0.0)",
    "hardsigmoid_backward": "tl.where(tl.abs(self) < 3.0, x / 6.0, 0.0)",
    "hardswish_backward": "x * tl.where(tl.abs(self) < 3.0, self / 3.0 + 0.5, self > 0)",
    "_prelu_kernel_backward": "tl.where(self > 0, x, x * weight)\ny1 = x * tl.minimum(self, 0.0)",
    "sigmoid_backward": "x * output * (1.0 - output)",
    "tanh_backward": "x * (1.0 - output * output)",
    "silu_backward": "gate = tl.sigmoid(self)\nx * gate * (1.0 + self * (1.0 - gate))",
    "softplus_backward": "tl.where(self * beta > threshold, x, x * tl.sigmoid(self * beta))",
    "mish_backward": """\
gate = libdevice.tanh(libdevice.log1p(tl.exp(self)))
x * (gate + self * tl.sigmoid(self) * (1.0 - gate * gate))""",
    "elu_backward": lambda a: (
        "below = "
        + (
            "self_or_result + alpha * scale"
            if a["is_result"]
            else "alpha * scale * tl.exp(self_or_result * input_scale)"
        )
        + "\nx * tl.where(self_or_result > 0, scale * 1.0, below * input_scale)"
    ),
    "gelu_backward": lambda a: (
        f"gate = {_GELU_TANH}\nslope = 0.79788456 + 0.10703222 * self * self\n"
        "0.5 * x * (1.0 + gate + self * (1.0 - gate * gate) * slope)"
        if a["approximate"] == "tanh"
        else "slope = 0.39894228 * tl.exp(-0.5 * self * self)\n"
        "x * (0.5 + 0.5 * tl.erf(self * 0.70710678) + self * slope)"
    ),
}
_SIGNS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
# Their results are booleans.
TESTS = {
    **{op: f"x {sign} other" for op, sign in _SIGNS.items()},
    **dict.fromkeys(("logical_and", "bitwise_and", "__and__"), "(x != 0) & (other != 0)"),
    **dict.fromkeys(("logical_or", "bitwise_or", "__or__"), "(x != 0) | (other != 0)"),
    **dict.fromkeys(("logical_not", "bitwise_not"), "x == 0"),
    "isnan": "x != x",
}


def _dim(args: Args, rank: int) -> Sequence[int]:
    dim = args.get("dim")
    return (dim,) if isinstance(dim, int) else dim or range(rank)


def _normalized(args: Args, rank: int) -> Sequence[int]:
    return range(rank - len(args["normalized_shape"]), rank)


def _all_but_channels(args: Args, rank: int) -> Sequence[int]:
    return (0, *range(2, rank))


def _one_index(args: Args) -> bool:
    shape = tuple(1 if at == args["dim"] else n for at, n in enumerate(args["self"].shape))
    return (
        "src" in args and "reduce" not in args and args["index"].shape == args["src"].shape == shape
    )


def _loss(text: str, unless: str = "") -> Entry:
    ends = ("", "\nSUM(y) / N", "\nSUM(y)")
    return Entry(lambda a: None if a.get(unless) else text + ends[a["reduction"]], _dim)


def _of_classes(text: Callable[[int], str]) -> Entry:
    """`text` is by the kind of reduction: none, the mean or the sum."""

    def if_plain(args: Args) -> str | None:
        plain = not (args["weight"] or args.get("label_smoothing") or args["target"].floating)
        return text(args["reduction"]) if plain else None

    return Entry(if_plain, lambda args, rank: (min(1, rank - 1),))


def _class_loss(log_probabilities: str) -> Entry:
    picked = f"""{log_probabilities}
-SUM(tl.where(INDEX == target, y, 0.0))
tl.where(target == ignore_index, 0.0, y)
y1 = ACROSS(tl.where(target == ignore_index, 0.0, 1.0))"""
    return _of_classes(lambda kind: picked + ("", "\nACROSS(y) / y1", "\nACROSS(y)")[kind])


def _extreme(fold: str, position_first: bool = False) -> Entry:
    """The position is the first of equals. It is compared as float32, exact up to 2 ** 24."""
    position = "MIN(tl.where(x == y, INDEX, N).to(tl.float32))"

    def text(args: Args) -> str | None:
        x, dim = args["self"], args.get("dim")
        if (x.numel if dim is None or not x.shape else x.shape[dim]) > 2**24:
            return None if position_first else f"{fold}(x)"
        return f"{fold}(x)\n{'y' if position_first else 'y1'} = {position}"

    return Entry(text, _dim)


_NLL_GRADIENT = "tl.where((INDEX == target) & (target != ignore_index), -x, 0.0)"
_LOG_SOFTMAX = "x - MAX(x)\ny - tl.log(SUM(tl.exp(y)))"
_VARIANCE = "MOMENTS\nvar * N / (N - correction)"
_GAP = "gap = tl.abs(x - target)\n"
_KL = "tl.where(target == 0, 0.0, target * tl.log(target)) - target * x"
_BCE = "(1.0 - target) * x - tl.minimum(x, 0.0) + libdevice.log1p(tl.exp(-tl.abs(x)))\ny * weight"

TABLE = {
    **{op: Entry(text) for op, text in (_ELEMENTWISE | TESTS).items()},
    "prelu": Entry("tl.where(x > 0, x, x * weight)", by_channel=True),
    "sum": Entry("SUM(x)", _dim),
    "mean": Entry("SUM(x) / N", _dim),
    "amax": Entry("MAX(x)", _dim),
    "amin": Entry("MIN(x)", _dim),
    "max": _extreme("MAX"),
    "min": _extreme("MIN"),
    "argmax": _extreme("MAX", position_first=True),
    "argmin": _extreme("MIN", position_first=True),
    # With one index along the dimension, as in the gradient of `max`.
    "scatter": Entry(lambda a: "tl.where(INDEX == index, src, x)" if _one_index(a) else None, _dim),
    "var": Entry(_VARIANCE, _dim),
    "std": Entry(f"{_VARIANCE}\ntl.sqrt(y)", _dim),
    "var_mean": Entry(
        lambda a: None if a.get("correction") is None else f"{_VARIANCE}\ny1 = mean", _dim
    ),
    "logsumexp": Entry("top = MAX(x)\ntop + tl.log(SUM(tl.exp(x - top)))", _dim),
    "linalg_vector_norm": Entry(lambda a: _NORMS.get(a["ord"]), _dim),
    "norm": Entry(lambda a: _NORMS.get(a["p"]), _dim),
    "cumsum": Entry("CUMSUM(x)", _dim),
    "cumprod": Entry("CUMPROD(x)", _dim),
    "softmax": Entry("tl.exp(x - MAX(x))\ny / SUM(y)", _dim),
    "log_softmax": Entry(_LOG_SOFTMAX, _dim),
    "_softmax_backward_data": Entry("output * (x - SUM(x * output))", _dim),
    "_log_softmax_backward_data": Entry("x - tl.exp(output) * SUM(x)", _dim),
    "layer_norm": Entry(_NORMALISE, _normalized),
    "rms_norm": Entry(
        lambda a: f"x * tl.rsqrt(SUM(x * x) / N + {a['eps'] or 2**-23})\ny * weight", _normalized
    ),
    # Its dimension 1 is split, and the groups are left out.
    "group_norm": Entry(_NORMALISE, lambda a, rank: range(1, rank), by_channel=True),
    "batch_norm": Entry(
        lambda a: _NORMALISE + _TRACK if a["training"] else _WITH_RUNNING, _all_but_channels, True
    ),
    "instance_norm": Entry(
        lambda a: None if a["running_mean"] else _NORMALISE, lambda a, rank: range(2, rank), True
    ),
    **{
        f"adaptive_avg_pool{n}d": Entry(
            lambda a: "SUM(x) / N" if set(a["output_size"]) == {1} else None,
            lambda a, rank: range(rank - len(a["output_size"]), rank),
        )
        for n in (1, 2, 3)
    },
    "mse_loss": _loss("(x - target) * (x - target)"),
    "l1_loss": _loss("tl.abs(x - target)"),
    "huber_loss": _loss(
        f"{_GAP}tl.where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta))"
    ),
    "smooth_l1_loss": _loss(
        f"{_GAP}tl.where(gap < beta, 0.5 * gap * gap / beta, gap - 0.5 * beta)"
    ),
    "kl_div": _loss(_KL, unless="log_target"),
    "binary_cross_entropy_with_logits": _loss(_BCE, unless="pos_weight"),
    "cross_entropy_loss": _class_loss(_LOG_SOFTMAX),
    **dict.fromkeys(("nll_loss_nd", "nll_loss_forward", "nll_loss2d_forward"), _class_loss("x")),
    **dict.fromkeys(
        ("nll_loss_backward", "nll_loss2d_backward"),
        _of_classes(lambda kind: _NLL_GRADIENT + " / total_weight" * (kind == 1)),
    ),
    "mse_loss_backward": Entry(
        lambda a: f"2.0 * x * (self - target){' / N' * (a['reduction'] == 1)}", _dim
    ),
}


def _average(args: Args) -> str | None:
    padded = any(args["padding"])
    if args.get("divisor_override"):
        return "SUM(x) / divisor_override"
    if padded and args["count_include_pad"]:
        return None if args["ceil_mode"] else "SUM(x) / N"
    return "SUM(x) / SUM(1.0)" if padded or args["ceil_mode"] else "SUM(x) / N"


# These fold a window that slides along the last dimensions.
POOLS: dict[str, Text] = {
    **{f"max_pool{n}d": "MAX(x)" for n in (1, 2, 3)},
    **{
        f"max_pool{n}d_with_indices": "MAX(x)\ny1 = MIN(tl.where(x == y, SOURCE, 1e30))"
        for n in (2, 3)
    },
    **{f"avg_pool{n}d": _average for n in (1, 2, 3)},
    **{
        f"avg_pool{n}d_backward": lambda a: None if "SUM(1" in (_average(a) or "") else _average(a)
        for n in (2, 3)
    },
    **{
        f"max_pool{n}d_with_indices_backward": "SUM(tl.where(indices == INDEX, x, 0.0))"
        for n in (2, 3)
    },
}
