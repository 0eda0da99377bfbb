"""The steps that problems are made of."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from rl.tasks.generated.spans import INPUT, Span, within

MAX_COLUMNS = 4096
# The shape of a second tensor: that of x, one value for each column, or one for each row.
Operand = Literal["full", "column", "row"]


@dataclass(frozen=True)
class Operator:
    family: str
    """Operators that differ only by constants, signs or an operand's shape share one. An operator
    that is made of others lists their families."""
    pytorch: str
    """An expression of `x`, the constant `{c}` and the operand `{t}`."""
    span: Callable[[Span, float], Span]
    """Holds the result, given the span of `x` and the constant."""
    suits: Callable[[Span], bool] = lambda x: True
    """False where the step would do nothing, flatten its input or lose its digits."""
    constants: tuple[float, ...] = (0.0,)
    operand: Operand | None = None
    once: str | None = None
    """A problem has one step at most with this mark, as a second could undo the first."""
    not_after: tuple[str, ...] = ()
    """The families whose work this step would throw away."""


def _unary(
    family: str,
    pytorch: str,
    span: Callable[[Span, float], Span],
    suits: Callable[[Span], bool],
    constants: tuple[float, ...] = (0.0,),
    once: str | None = None,
) -> Operator:
    return Operator(family, pytorch, span, suits, constants, None, once or family)


def _binary(family: str, pytorch: str, span: Callable[[Span], Span]) -> Operator:
    return Operator(family, pytorch, lambda x, c: span(x), operand="full")


def _always(x: Span) -> bool:
    return True


def _open(x: Span) -> bool:
    return x.open


def _two_sided(x: Span) -> bool:
    return x.two_sided


def _reaches_zero(x: Span) -> bool:
    """A curve is nearly flat or straight far from zero."""
    return x.open and x.low <= 0


def _never_negative(x: Span) -> bool:
    return x.open and x.low >= 0


def _keeps_its_phase(x: Span) -> bool:
    return x.open and x.size < 1e4


def _fit_for_exp(x: Span) -> bool:
    """Beyond this, rounding decides which element of a row is the largest."""
    return x.open and x.size < 1e5


def _unit(x: Span, c: float) -> Span:
    return within(1)


def _gated(x: Span, c: float) -> Span:
    return Span(max(x.low, -0.4), x.high)


def _bounded(x: Span, c: float) -> Span:
    return within(c)


def _above(x: Span, c: float) -> Span:
    return Span(c, x.high)


def _below(x: Span, c: float) -> Span:
    return Span(x.low, c)


def _sum_with_input(x: Span) -> Span:
    return Span(x.low + INPUT.low, x.high + INPUT.high)


_FACTORS = (0.5, 0.75, 1.5, 2.0, 2.5, 3.0)
_OFFSETS = (0.1, 0.25, 0.5, 0.75)
# The mark of steps that drop or bend the sign.
_FOLD = "fold"
_STRAIGHT_AT_THE_TOP = ("kink", "silu", "gelu", "elu", "softplus")

CONSTANT = "constant"
SCALE = _unary(CONSTANT, "x * {c}", Span.times, _always, _FACTORS, "scale")
CONSTANTS = (
    SCALE,
    _unary(CONSTANT, "x / {c}", lambda x, c: x.times(1 / c), _always, (1.5, 2.0), "scale"),
    _unary(
        CONSTANT, "x + {c}", lambda x, c: Span(x.low + c, x.high + c), _always, _OFFSETS, "shift"
    ),
    _unary(
        CONSTANT, "x - {c}", lambda x, c: Span(x.low - c, x.high - c), _always, _OFFSETS, "shift"
    ),
)

RELU = _unary("kink", "torch.relu(x)", lambda x, c: Span(0, x.high), _two_sided, once=_FOLD)
ACTIVATIONS = (
    RELU,
    _unary(
        "kink",
        "F.leaky_relu(x, {c})",
        lambda x, c: Span(x.low * c, x.high),
        _two_sided,
        (0.1, 0.2, 0.3),
        _FOLD,
    ),
    _unary("kink", "torch.abs(x)", lambda x, c: Span(0, x.size), _two_sided, once=_FOLD),
    _unary("square", "torch.square(x)", lambda x, c: Span(0, x.size**2), _reaches_zero, once=_FOLD),
    _unary(
        "clamp", "torch.clamp(x, -{c}, {c})", lambda x, c: within(c), _two_sided, (0.5, 1.0, 1.5)
    ),
    _unary("logistic", "torch.sigmoid(x)", lambda x, c: Span(0, 1), _reaches_zero),
    _unary("logistic", "torch.tanh(x)", _unit, _reaches_zero),
    _unary("softsign", "F.softsign(x)", _unit, _reaches_zero),
    _unary("wave", "torch.sin(x)", _unit, _keeps_its_phase),
    _unary("wave", "torch.cos(x)", _unit, _keeps_its_phase, once=_FOLD),
    _unary("silu", "F.silu(x)", _gated, _reaches_zero),
    _unary("gelu", "F.gelu(x)", _gated, _reaches_zero),
    _unary("elu", "F.elu(x)", lambda x, c: Span(-1, x.high), _two_sided),
    _unary("softplus", "F.softplus(x)", lambda x, c: Span(0, x.high + 1), _two_sided),
    _unary(
        "log",
        "torch.log1p(x)",
        lambda x, c: Span(math.log1p(x.low), math.log1p(x.high)),
        _never_negative,
    ),
    _unary(
        "root", "torch.sqrt(x + 1.0)", lambda x, c: Span(1, math.sqrt(x.high + 1)), _never_negative
    ),
)

_PRODUCT = _binary("product", "x * {t}", lambda x: within(x.size * INPUT.size))
ADD = _binary("add", "x + {t}", _sum_with_input)
WITH_TENSOR = (
    _PRODUCT,
    ADD,
    _binary("add", "x - {t}", _sum_with_input),
    _binary(
        "quotient", "x / (torch.abs({t}) + 1.0)", lambda x: Span(min(x.low, 0), max(x.high, 0))
    ),
    _binary(
        "logistic product", "x * torch.sigmoid({t})", lambda x: Span(min(x.low, 0), max(x.high, 0))
    ),
    _binary(
        "choice",
        "torch.maximum(x, {t})",
        lambda x: Span(max(x.low, INPUT.low), max(x.high, INPUT.high)),
    ),
    _binary(
        "choice",
        "torch.minimum(x, {t})",
        lambda x: Span(min(x.low, INPUT.low), min(x.high, INPUT.high)),
    ),
)
SAME_SHAPE = (*CONSTANTS, *ACTIVATIONS, *WITH_TENSOR)
WITH_COLUMN_VALUES = tuple(replace(each, operand="column") for each in WITH_TENSOR)
WITH_ROW_VALUES = tuple(replace(each, operand="row") for each in WITH_TENSOR)
PRODUCTS = (_PRODUCT, replace(_PRODUCT, operand="column"))

TANH = ACTIVATIONS[6]
SQUASHING = ("clamp", "logistic", "hardsigmoid", "softsign", "wave")
# What real models have most.
COMMON = (
    RELU,
    *ACTIVATIONS[5:7],
    _unary("gelu", "F.gelu(x)", _gated, _reaches_zero),
    _unary("kink", "F.leaky_relu(x, {c})", _gated, _two_sided, (0.01, 0.01, 0.1, 0.2), _FOLD),
    _unary("mish", "F.mish(x)", _gated, _reaches_zero),
    _unary("hardswish", "F.hardswish(x)", _gated, _reaches_zero),
    _unary("silu", "x * torch.sigmoid(x)", _gated, _reaches_zero),
    _unary("clamp", "F.hardtanh(x, -{c}, {c})", _bounded, _two_sided, (1, 1, 1.0, 2.0, 3.5)),
    _unary("clamp", "torch.clamp(x, -{c}, {c})", _bounded, _two_sided, (1, 1.0, 2.5, 5.0, 10.0)),
    # The operand is an earlier value.
    Operator("reuse", "x + {t}", lambda x, c: _sum_with_input(x)),
    Operator("reuse", "{t} * x", lambda x, c: within(x.size * INPUT.size)),
)
WIDE_ONLY = (
    _unary("hardsigmoid", "F.hardsigmoid(x)", lambda x, c: Span(0, 1), _reaches_zero),
    _unary("clamp", "F.hardtanh(x, 0.0, {c})", lambda x, c: Span(0, c), _two_sided, (6.0,)),
    _unary("clamp", "torch.clamp(x, min={c})", _above, _two_sided, (0, 0.0, -1.0, -0.5, 0.1)),
    _unary("clamp", "torch.clamp(x, max={c})", _below, _two_sided, (1, 1.0, 0.5, 6.0)),
    _unary("clamp", "torch.clamp(x, {c} * 0, {c})", _bounded, _two_sided, (1, 1.0, 2.0, 6)),
    _unary("gelu", "F.gelu(x, approximate='tanh')", _gated, _reaches_zero),
    _unary("elu", "torch.selu(x)", lambda x, c: Span(-2, 1.1 * x.high), _two_sided),
    _unary("elu", "F.elu(x, {c})", lambda x, c: Span(-c, x.high), _two_sided, (1.0, 0.5)),
    _unary("silu", "torch.sigmoid(x) * x", _gated, _reaches_zero),
    _unary("mish", "torch.tanh(F.softplus(x)) * x", _gated, _reaches_zero),
    _unary("square", "x ** {c}", lambda x, c: within(x.size**2), _reaches_zero, (2, 2.0, 3, 3.0)),
    _unary("exp", "torch.exp(x)", lambda x, c: Span(0, math.exp(x.high)), lambda x: x.high < 4),
    _unary(CONSTANT, "{c} - x", lambda x, c: Span(c - x.high, c - x.low), _always, once="shift"),
    _unary("negative", "torch.neg(x)", lambda x, c: Span(-x.high, -x.low), _two_sided),
    _unary("copy", "x.clone()", lambda x, c: x, _always),
    _unary("copy", "x.clone().detach()", lambda x, c: x, _always),
    Operator("reuse", "x * {t}", lambda x, c: within(x.size * INPUT.size)),
)

SUM = Operator("sum", "x.sum(dim=-1)", lambda x, c: x.times(MAX_COLUMNS), _open)
# The mean of a squashed value, or the extreme at a closed end, is the same in every long row.
REDUCTIONS = (
    SUM,
    Operator("sum", "x.mean(dim=-1)", lambda x, c: x, _open),
    Operator(
        "extreme",
        "x.amax(dim=-1)",
        lambda x, c: x,
        lambda x: x.open_above,
        not_after=("choice", *_STRAIGHT_AT_THE_TOP),
    ),
    Operator(
        "extreme", "x.amin(dim=-1)", lambda x, c: x, lambda x: x.open_below, not_after=("choice",)
    ),
    Operator(
        "length",
        "x.norm(dim=-1)",
        lambda x, c: Span(0, x.size * MAX_COLUMNS**0.5),
        _open,
        once=_FOLD,
    ),
    Operator("variance", "x.var(dim=-1)", lambda x, c: Span(0, x.size**2), _open),
    Operator(
        "logsumexp",
        "x.logsumexp(dim=-1)",
        lambda x, c: Span(x.low, x.high + math.log(MAX_COLUMNS)),
        lambda x: x.open_above and _fit_for_exp(x),
    ),
)

_NORMALISED = within(MAX_COLUMNS**0.5)
NORMALISATIONS = (
    Operator(
        "centre", "x - x.mean(dim=-1, keepdim=True)", lambda x, c: within(x.high - x.low), _open
    ),
    Operator(
        "rms_norm",
        "F.rms_norm(x, x.shape[-1:], eps=1e-5)",
        lambda x, c: _NORMALISED,
        _two_sided,
        once="norm",
    ),
    Operator(
        "centre rms_norm",
        "F.layer_norm(x, x.shape[-1:], eps=1e-5)",
        lambda x, c: _NORMALISED,
        _open,
        once="norm",
    ),
)

SOFTMAXES = (
    Operator("softmax", "torch.softmax(x, dim=-1)", lambda x, c: Span(0, 1), _fit_for_exp),
    Operator(
        "log_softmax",
        "torch.log_softmax(x, dim=-1)",
        lambda x, c: Span(x.low - x.high - math.log(MAX_COLUMNS), 0),
        _fit_for_exp,
    ),
)

# Its weights are parameters, which the Scorer does not enlarge, and they keep the input's scale.
LINEAR = Operator("linear", "self.linear(x)", lambda x, c: x)
