"""Gives the generator's lines of PyTorch the flat graph that `torch.export` would, far sooner."""

import ast
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from rl.graphs.graph import CONVOLUTIONS, Graph, Node, Value, values_in

_INFIX = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.MatMult: "matmul"}
_COMPARISONS = {ast.Gt: "gt", ast.GtE: "ge", ast.Lt: "lt", ast.Eq: "eq"}
_BROADCASTING = ("add", "sub", "mul", "div", "maximum", "minimum")
_ROW_MAJOR = ("matmul", "linear", "contiguous")
_MADE_OF = {"square": "x ** 2", "softsign": "x / (torch.abs(x) + 1)"}
# Of ATen's operators, by their names. Any other takes one tensor.
_PARAMETERS = {
    "add sub": "self, other, alpha=1",
    "mul div maximum minimum matmul gt ge lt eq": "self, other",
    "pow": "self, exponent",
    "leaky_relu": "self, negative_slope",
    "clamp": "self, min=None, max=None",
    "hardtanh": "self, min_val=-1, max_val=1",
    "gelu": "self, approximate='none'",
    "elu": "self, alpha=1, scale=1, input_scale=1",
    "softplus": "self, beta=1, threshold=20",
    "sum mean": "self, dim, keepdim=False, dtype=None",
    "amax amin max min logsumexp argmax argmin": "self, dim, keepdim=False",
    "var std": "self, dim, keepdim=False, correction=1",
    "norm": "self, dim, keepdim=False, ord=2, dtype=None",
    "softmax log_softmax cumsum cumprod": "self, dim, dtype=None",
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
    "huber_loss": "self, target, reduction=1, delta=1.0",
    "kl_div": "self, target, reduction, log_target=False",
    "masked_fill": "self, mask, value",
    "contiguous": "self, memory_format=0",
    "cat": "tensors, dim",
    "slice": "self, dim, start, end, step=1",
    "flip": "self, dims",
    "pad": "self, pad, mode='constant', value=None",
    "triu tril": "self, diagonal",
    "gather": "self, dim, index",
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
        self.scope: dict[str, Any] = {}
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

    def step(self, expression: str, shape: Sequence[int] | None = None, dtype: str = "") -> Value:
        """`x = expression`. An operator that has no rule here is given its result's `shape`."""
        value = self._read(_parsed(expression), self.scope)
        if shape or dtype:
            node, shape = self.nodes.pop(), tuple(shape or value.shape)
            reshapes = node.op == "reshape"
            strides = _strides(shape, () if reshapes else value.order)
            value = Value(value.name, shape, dtype or value.dtype, strides)
            self.nodes.append(
                Node(node.op, {**node.args, **dict.fromkeys(["shape"] * reshapes, shape)}, (value,))
            )
        self.scope["x"] = self.scope[value.name] = value
        return value

    def graph(self, **fields: Any) -> Graph:
        """It returns x, and any new running statistics."""
        tracked = (value for node in self.nodes for value in node.makes[1:])
        return Graph(tuple(self.inputs), tuple(self.nodes), (self.scope["x"], *tracked), **fields)

    def _read(self, tree: ast.expr, scope: dict[str, Value]) -> Any:
        match tree:
            case ast.Compare(left, [sign], [right]):
                given = [self._read(left, scope), self._read(right, scope)]
                return self._add(_COMPARISONS[type(sign)], given, {})
            case ast.BinOp(ast.Constant(), _, ast.Constant()):
                pass
            case ast.BinOp(left, sign, right):
                op = _INFIX.get(type(sign), "pow")
                return self._add(op, [self._read(left, scope), self._read(right, scope)], {})
            case ast.Constant(number):
                return number
            case ast.Name(name):
                return scope[name]
            case ast.Tuple(items):
                return tuple(self._read(each, scope) for each in items)
            case ast.Call(ast.Attribute(owner, op), arguments, keywords):
                library = isinstance(owner, ast.Name) and owner.id not in scope
                given = [] if library else [self._read(owner, scope)]
                given += [self._read(each, scope) for each in arguments]
                if op in _MADE_OF:
                    return self._read(_parsed(_MADE_OF[op]), {"x": given[0]})
                return self._add(op, given, {k.arg: self._read(k.value, scope) for k in keywords})
        return eval(compile(ast.Expression(tree), "<step>", "eval"), {}, scope)

    def _add(self, op: str, given: list[Any], named: dict[Any, Any]) -> Value:
        args = _binder(op.rstrip("123d") if op[-2].isdigit() else op)(*given, **named)
        tensors = list(values_in(tuple(given)))
        x = max(tensors, key=lambda each: each.numel) if op in _BROADCASTING else tensors[0]
        if "dim" in args:
            dims = args["dim"] if isinstance(args["dim"], tuple) else (args["dim"],)
            dims = tuple(each % len(x.shape) for each in dims)
            several = "keepdim" in args and op not in ("max", "min", "argmax", "argmin")
            args["dim"] = dims if several else dims[0]
        shape = _shape(op, x, args)
        order = (
            x.order
            if len(shape) == len(x.shape) and op not in _ROW_MAJOR and "keepdim" not in args
            else ()
        )
        count = sum(len(node.makes) for node in self.nodes)
        dtype = "bool" if op in _COMPARISONS.values() else x.dtype
        outputs: list[Value | None] = [Value(f"t{count}", shape, dtype, _strides(shape, order))]
        if op in ("max", "min"):
            outputs.append(None)
        if op == "batch_norm" and args["training"]:
            outputs += [Value(f"t{count + n}", x.shape[1:2], dtype, (1,)) for n in (1, 2)]
        self.nodes.append(Node("linalg_vector_norm" if op == "norm" else op, args, tuple(outputs)))
        result = self.nodes[-1].makes[0]
        return self.scope.setdefault(result.name, result)


@functools.lru_cache(4096)
def _parsed(expression: str) -> ast.expr:
    return ast.parse(expression, mode="eval").body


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
    if op in _BROADCASTING:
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
            last = given - reach - 1
            if args.get("ceil_mode"):  # No window starts in the padding.
                last = min(last + stride - 1, given + args["padding"][at] - 1)
            sizes.append(last // stride + 1)
    return (x.shape[0], channels, *sizes)


def _strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    order = list(order or range(len(shape)))
    inside = (order[order.index(at) + 1 :] for at in range(len(shape)))
    return tuple(math.prod(shape[at] for at in dims) for dims in inside)
