"""Writes a flat graph as short PyTorch: a function, or a whole problem."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from rl.graphs.graph import CALL, CONVOLUTIONS, DEVICE, PRODUCTS, Code, Graph, Node, Size, Value

IMPORTS = "import math\n\nimport torch\nimport torch.nn.functional as F\n"
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "matmul": "@", "pow": "**"}
_INFIX |= {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_METHODS = {"reshape", "permute", "expand", "contiguous", "clone", "detach", "repeat", "unfold"}
_METHODS |= {"masked_fill", "copy_", "add_", "to"}
# These take ATen's names for their arguments.
_FUNCTIONAL = (
    {"linear", "gelu", "silu", "mish", "softplus", "leaky_relu", "hardtanh", "hardswish", "pad"}
    | {"hardsigmoid", "layer_norm", "group_norm", "rms_norm", "scaled_dot_product_attention"}
    | {f"{kind}_pool{n}d" for kind in ("max", "avg", "adaptive_avg") for n in (1, 2, 3)}
    | CONVOLUTIONS
)


def problem_source(graph: Graph) -> str:
    """A problem file. Every input of the graph, a weight too, is an argument of `forward`."""
    sizes = "".join(f"{name} = {size[0]}\n" for name, size in graph.sizes.items())
    forward = indented(function_source(graph, "forward", "self"))
    inputs = "".join(f"        {_drawn(value, graph)},\n" for value in graph.inputs)
    head = imports_for(forward) + (sizes and f"\n{sizes}")
    return (
        f"{head}\n\nclass Model(torch.nn.Module):\n{forward}\n\n"
        f"def get_inputs():\n    return [\n{inputs}    ]\n"
    )


def imports_for(source: str) -> str:
    return IMPORTS if "math." in source else IMPORTS.removeprefix("import math\n\n")


def function_source(graph: Graph, name: str, *first: str, sized: bool = False) -> str:
    """With `sized`, the sizes that may change are arguments too, after the tensors."""
    lines = [line for node in graph.nodes for line in statements(node)]
    if any(each == DEVICE for node in graph.nodes for each in node.args.values()):
        lines.insert(0, f"device = {graph.inputs[0]}.device")
    lines.append(f"return {_listed(graph.outputs)}")
    names = [*first, *map(repr, graph.inputs), *(graph.sizes if sized else ())]
    return f"def {name}({', '.join(names)}):\n" + indented("\n".join(lines))


def as_function(
    graph: Graph, fragments: Mapping[str, Graph] | None = None
) -> Callable[..., tuple[torch.Tensor, ...]]:
    """What `function_source` writes, run. It takes the tensors and then the sizes."""
    namespace: dict[str, Any] = {}
    for name, each in {**(fragments or {}), "run": graph}.items():
        exec(IMPORTS + function_source(each, name, sized=True), namespace)
    run = namespace["run"]
    return run if len(graph.outputs) > 1 else lambda *given: (run(*given),)


def drawn(graph: Graph, device: str) -> list[torch.Tensor]:
    """The inputs of its problem."""
    namespace: dict[str, Any] = {}
    exec(problem_source(graph), namespace)
    with torch.device(device):
        return namespace["get_inputs"]()


def indented(text: str) -> str:
    return "".join(f"    {line}\n" for line in text.splitlines())


def statements(node: Node) -> list[str]:
    names = [repr(value) if value else "_" for value in node.outputs]
    if node.op in ("batch_norm", "instance_norm"):
        args, before = dict(node.args), []
        for name, new in zip(("running_mean", "running_var"), node.outputs[1:], strict=False):
            before.append(f"{new or name} = {args[name]}.clone()")
            args[name] = new or Code(name)
        first = args.pop("input")
        given = ", ".join(f"{name}={_text(each)}" for name, each in args.items())
        return [*before, f"{names[0]} = F.{node.op}({first}, {given})"]
    if not node.makes:
        return [_expression(node)]
    one_of_a_list = len(names) == 1 and node.op in ("split", "split_with_sizes", "chunk", "unbind")
    return [f"{', '.join(names)}{',' * one_of_a_list} = {_expression(node)}"]


def _expression(node: Node) -> str:
    op, args = node.op, node.args
    if op.startswith(CALL):
        return f"{op.removeprefix(CALL)}({_listed(args.values())})"
    if op == "tensor":
        return f"torch.tensor({_text(args['data'])}, dtype={args['dtype']}, device=device)"
    if op == "to" and len(args) == 2:
        return f"{args['self']}.to({args['dtype']})"
    if op in ("slice", "select"):
        ends = (args.get("start") or None, args.get("end"), args.get("step"))
        start, end, step = ("" if x in (None, 2**63 - 1) else repr(x) for x in ends)
        last = repr(args["index"]) if op == "select" else f"{start}:{end}:{step}".removesuffix(":1")
        return f"{args['self']}[{':, ' * args['dim']}{last}]"
    given = _arguments(node)
    if op in _INFIX and len(given) == 2:
        left = f"({given[0]})" if given[0].startswith("-") else given[0]
        return f"{left} {_INFIX[op]} {given[1]}"
    if op in _METHODS:
        return f"{given[0]}.{op}({', '.join(given[1:])})"
    if (op == "elu" and args["scale"] == args["input_scale"] == 1) or op in _FUNCTIONAL:
        home = "F."
    elif getattr(torch._C._VariableFunctions, op, False) is getattr(torch, op, None):
        home = "torch."
    else:
        home = "torch.ops." if "." in op else "torch.ops.aten."
    return f"{home}{op}({', '.join(given)})"


def _arguments(node: Node) -> list[str]:
    """Without those that have their default."""
    given, in_order = [], True
    for each in _schema(node.op, frozenset(node.args)):
        value, default = node.args.get(each.name), each.default_value
        default = tuple(default) if isinstance(default, list) else default
        usual = repr(value) == repr(default) or (each.name, value) == ("pin_memory", False)
        usual = usual and each.name != "reduction"  # Python's default is not always ATen's.
        if each.name not in node.args or (each.has_default_value() and usual):
            in_order = False
            continue
        plain = not each.has_default_value() or isinstance(value, Value)
        in_order = in_order and plain and not each.kwarg_only
        given.append(_text(value) if in_order else f"{each.name}={_text(value)}")
    return given


@functools.cache
def _schema(op: str, names: frozenset[str]) -> Sequence[Any]:
    namespace, _, name = op.rpartition(".")
    schemas = torch._C._jit_get_schemas_for_operator(f"{namespace or 'aten'}::{name}")
    fitting = [each.arguments for each in schemas if names <= {x.name for x in each.arguments}]
    return min(fitting, key=len)


def _text(argument: Any) -> str:
    if isinstance(argument, tuple):
        return f"[{_listed(argument)}]"
    if isinstance(argument, float) and not math.isfinite(argument):
        return f'float("{argument}")'
    return repr(argument)


def _listed(arguments: Any) -> str:
    return ", ".join(map(_text, arguments))


def _drawn(value: Value, graph: Graph) -> str:
    shape, order, seen = value.shape, value.order, ""
    if not value.dense:
        reach = " + ".join(
            f"({n!r} - 1) * {s!r}" for n, s in zip(shape, value.strides, strict=True)
        )
        size = f"1 + {reach}" if re.search("[a-z]", reach) else str(1 + eval(reach))
        size, seen = f"[{size}]", f".as_strided({_text(shape)}, {_text(value.strides)})"
    else:
        size = _text(tuple(shape[at] for at in order))
        if list(order) != sorted(order):
            seen = f".permute({_listed(map(order.index, range(len(order))))})"
    dtype = "" if value.dtype == "float32" else f", dtype=torch.{value.dtype}"
    if not value.floating and "complex" not in value.dtype:
        low, high = (0, 1) if value.dtype == "bool" else value.span or (0, 1)
        stop = repr(high).removesuffix(" - 1") if isinstance(high, Size) else int(high) + 1
        return f"torch.randint({int(low)}, {stop}, {size}{dtype}){seen}"
    if value.span:
        return f"torch.empty({size}{dtype}).uniform_({value.span[0]:g}, {value.span[1]:g}){seen}"
    # A long sum of products would otherwise saturate whatever follows it.
    for node in graph.nodes:
        if node.op in PRODUCTS | CONVOLUTIONS and value in node.reads[1:2] and len(shape) > 1:
            terms = shape[-2] if node.op == "matmul" else value.numel // shape[0]
            return f"torch.randn({size}{dtype}).mul({terms**-0.5:.2g}){seen}"
    return f"torch.randn({size}{dtype}){seen}"
