"""Gives the generator's lines of PyTorch the flat graph that `torch.export` would, far sooner."""

import ast
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from rl.graphs.graph import CONVOLUTIONS, Graph, Node, Value, values_in

_INFIX = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.MatMult: "matmul"}
_MADE_OF = {"square": "x ** 2", "softsign": "x / (torch.abs(x) + 1)"}
# Of ATen's operators, by their names. Any other takes one tensor.
_PARAMETERS = {
    "add sub": "self, other, alpha=1",
    "mul div maximum minimum matmul": "self, other",
    "pow": "self, exponent",
    "leaky_relu": "self, negative_slope",
    "clamp": "self, min=None, max=None",
    "hardtanh": "self, min_val=-1, max_val=1",
    "gelu": "self, approximate='none'",
    "elu": "self, alpha=1, scale=1, input_scale=1",
    "softplus": "self, beta=1, threshold=20",
    "sum mean": "self, dim, keepdim=False, dtype=None",
    "amax amin max min logsumexp": "self, dim, keepdim=False",
    "var": "self, dim, keepdim=False, correction=1",
    "norm": "self, dim, keepdim=False, ord=2, dtype=None",
    "softmax log_softmax cumsum": "self, dim, dtype=None",
    "rms_norm": "input, normalized_shape, weight=None, eps=None",
    "layer_norm": "input, normalized_shape, weight=None, bias=None, eps=1e-5",
    "group_norm": "input, num_groups, weight=None, bias=None, eps=1e-5",
    "batch_norm": "input, weight, bias, running_mean, running_var, training, "
    "momentum=0.1, eps=1e-5",
    "instance_norm": "input, weight=None, bias=None, running_mean=None, running_var=None, "
    "use_input_stats=True, momentum=0.1, eps=1e-5",
    "max_pool": "self, kernel_size, stride, padding, dilation, ceil_mode=False",
    "avg_pool": "self, kernel_size, stride, padding, ceil_mode=False, count_include_pad=True",
    "adaptive_avg_pool": "self, output_size",
    "mse_loss l1_loss": "self, target, reduction=1",
    "smooth_l1_loss": "self, target, reduction=1, beta=1.0",
    "cross_entropy_loss": "self, target, weight=None, reduction=1, ignore_index=-100",
    "threshold_backward": "grad_output, self, threshold=0",
    "gelu_backward": "grad_output, self, approximate='none'",
    "silu_backward": "grad_output, self",
    "sigmoid_backward tanh_backward": "grad_output, output",
    "linear": "input, weight, bias=None",
    "conv": "input, weight, bias, stride, padding, dilation, groups",
    "conv_transpose": "input, weight, bias, stride, padding, output_padding, groups, dilation",
}


class Sketch:
    def __init__(self) -> None:
        self.scope: dict[str, Value] = {}
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []

    def given(
        self,
        name: str,
        shape: Sequence[int],
        dtype: str,
        order: Sequence[int] = (),
        span: tuple[float, float] | None = None,
    ) -> Value:
        value = self.scope[name] = Value(name, tuple(shape), dtype, _strides(shape, order), span)
        self.inputs.append(value)
        return value

    def step(self, expression: str) -> Value:
        """`x = expression`."""
        value = self.scope["x"] = self._read(ast.parse(expression, mode="eval").body, self.scope)
        return value

    def graph(self, **fields: Any) -> Graph:
        """It returns x, and any new running statistics."""
        tracked = (value for node in self.nodes for value in node.makes[1:])
        return Graph(tuple(self.inputs), tuple(self.nodes), (self.scope["x"], *tracked), **fields)

    def _read(self, tree: ast.expr, scope: dict[str, Value]) -> Any:
        match tree:
            case ast.BinOp(left, sign, right):
                op = _INFIX.get(type(sign), "pow")
                return self._add(op, [self._read(left, scope), self._read(right, scope)], {})
            case ast.Call(ast.Attribute(ast.Name(owner), op), arguments, keywords):
                given = [scope[owner]] if owner in scope else []
                given += [self._read(each, scope) for each in arguments]
                if op in _MADE_OF:
                    return self._read(ast.parse(_MADE_OF[op], mode="eval").body, {"x": given[0]})
                return self._add(op, given, {k.arg: self._read(k.value, scope) for k in keywords})
        return eval(compile(ast.Expression(tree), "<step>", "eval"), {}, scope)

    def _add(self, op: str, given: list[Any], named: dict[Any, Any]) -> Value:
        args, x = _binder(op.rstrip("123d") if op[-2].isdigit() else op)(*given, **named), given[0]
        if "dim" in args:
            dims = args["dim"] if isinstance(args["dim"], tuple) else (args["dim"],)
            dims = tuple(each % len(x.shape) for each in dims)
            several = "keepdim" in args and op not in ("max", "min")
            args["dim"] = dims if several else dims[0]
        shape = _shape(op, x, args)
        order = x.order if len(shape) == len(x.shape) else ()
        count = sum(len(node.makes) for node in self.nodes)
        dtype = x.dtype
        outputs: list[Value | None] = [Value(f"t{count}", shape, dtype, _strides(shape, order))]
        if op in ("max", "min"):
            outputs.append(None)
        if op == "batch_norm" and args["training"]:
            outputs += [Value(f"t{count + n}", x.shape[1:2], dtype, (1,)) for n in (1, 2)]
        self.nodes.append(Node("linalg_vector_norm" if op == "norm" else op, args, tuple(outputs)))
        return self.nodes[-1].makes[0]


@functools.cache
def _binder(op: str) -> Callable[..., dict[str, Any]]:
    found = (each for names, each in _PARAMETERS.items() if op in names.split())
    return eval(f"lambda {next(found, 'self')}: locals()")


def _shape(op: str, x: Value, args: dict[str, Any]) -> tuple[int, ...]:
    if "keepdim" in args:
        dims = args["dim"] if isinstance(args["dim"], tuple) else (args["dim"],)
        sizes = ((1,) * args["keepdim"] if at in dims else (n,) for at, n in enumerate(x.shape))
        return sum(sizes, ())
    if "reduction" in args:
        return ()
    if op == "linear":
        return (*x.shape[:-1], args["weight"].shape[0])
    if op == "matmul":
        return (*x.shape[:-1], args["other"].shape[-1])
    if op.startswith("adaptive"):
        return (*x.shape[:2], *args["output_size"])
    if "stride" in args:
        return _slid(op, x, args)
    shapes = [value.shape for value in values_in(tuple(args.values()))]
    if op in (*_INFIX.values(), "maximum", "minimum"):
        rank = max(map(len, shapes))
        return tuple(map(max, zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)))
    return x.shape


def _slid(op: str, x: Value, args: dict[str, Any]) -> tuple[int, ...]:
    weight = args["weight"].shape if op in CONVOLUTIONS else (x.shape[1], 0, *args["kernel_size"])
    sizes, channels = [], weight[0]
    for at, given in enumerate(x.shape[2:]):
        dilation = args["dilation"][at] if "dilation" in args else 1
        reach = dilation * (weight[2 + at] - 1) - 2 * args["padding"][at]
        stride = args["stride"][at]
        if "output_padding" in args:
            sizes.append((given - 1) * stride + reach + args["output_padding"][at] + 1)
            channels = weight[1] if args["groups"] == 1 else weight[1] * args["groups"]
        else:
            sizes.append((given - reach - 1) // stride + 1)
    return (x.shape[0], channels, *sizes)


def _strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    order = list(order or range(len(shape)))
    inside = (order[order.index(at) + 1 :] for at in range(len(shape)))
    return tuple(math.prod(shape[at] for at in dims) for dims in inside)
