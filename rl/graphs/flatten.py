"""Turns a module into a flat graph, by `torch.export`."""

import inspect
import itertools
import keyword
import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch import Tensor, fx, nn
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

from rl.errors import ProblemError
from rl.graphs.canonical import canonical
from rl.graphs.graph import DEVICE, VIEWS, Code, Graph, Node, Size, Value, pruned

Inputs = Tensor | Sequence[Any] | Mapping[str, Any]
_MAY_ALIAS = VIEWS | {"contiguous", "view"}
_LARGEST_LITERAL = 4096
_MOST_COMBINATIONS = 1 << 22


class Untraceable(ProblemError):
    """A module has no flat graph."""


def by_name(module: nn.Module, inputs: Inputs) -> dict[str, Any]:
    """The arguments of `forward`, in its order. Those of a `*args` are named by their places."""
    parameters = inspect.signature(module.forward).parameters
    if isinstance(inputs, Mapping):
        return {name: inputs[name] for name in (*parameters, *inputs) if name in inputs}
    given = [inputs] if isinstance(inputs, Tensor) else inputs
    names = [name for name, each in parameters.items() if each.kind == each.POSITIONAL_OR_KEYWORD]
    return {names[at] if len(given) <= len(names) else str(at): x for at, x in enumerate(given)}


def as_call(named: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return (tuple(named.values()), {}) if "0" in named else ((), dict(named))


def tensors_of(structure: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(structure) if isinstance(leaf, Tensor)]


def arguments(graph: Graph, module: nn.Module, inputs: Inputs) -> list[Tensor]:
    """A tensor for each input of the graph."""
    weights = [operator.attrgetter(path)(module) for path in graph.weights.values()]
    return [*tensors_of(by_name(module, inputs)), *weights]


def flatten(module: nn.Module, inputs: Inputs) -> Graph:
    """The graph of one call, in the module's present mode. Tensors without data will do.

    Dimensions that `torch._dynamo.mark_dynamic` has marked become a `Size`.
    """
    named = by_name(module, inputs)
    # Copies, as export takes the marks off, and a tensor given twice for one input.
    copies = pytree.tree_map_only(Tensor, Tensor.detach, named)
    shapes: Any = torch.export.ShapesCollection()
    sizes: dict[int, tuple[int, int, int]] = {}
    for given, copy in zip(tensors_of(named), tensors_of(copies), strict=True):
        marks = sorted(getattr(given, "_dynamo_dynamic_range", ()), key=lambda mark: mark.dim)
        for mark in marks:
            size = given.shape[mark.dim]
            sizes.setdefault(size, (size, max(mark.min or 2, 2), mark.max or 2 * size))
        if marks:
            shapes[copy] = {mark.dim: torch.export.Dim.DYNAMIC for mark in marks}
    try:
        args, kwargs = as_call(copies)
        program = torch.export.export(
            module, args, kwargs, dynamic_shapes=shapes if sizes else None, strict=False
        )
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0][:300]
        name = type(module).__name__
        raise Untraceable(f"torch.export cannot trace {name}: {cause.rstrip('.')}.") from error
    return _Reader(program, module, sizes).graph()


def flatten_traced(traced: fx.GraphModule, sizes: Mapping[str, tuple[int, int, int]]) -> Graph:
    """The graph of what `make_fx` has traced."""
    reader = _Reader(None, traced, {each[0]: each for each in sizes.values()}, list(sizes))
    examples = [node.meta["val"] for node in traced.graph.find_nodes(op="placeholder")]
    inputs = [reader.value(x, f"x{at}") for at, x in enumerate(tensors_of(examples))]
    bound = [*inputs, *(Size(size[0], name) for name, size in sizes.items())]
    return reader.finish(inputs, reader.read(traced, bound), {})


class _Reader:
    def __init__(
        self, program: Any, module: nn.Module, sizes: dict[int, Any], names: Sequence[str] = ()
    ) -> None:
        self._program, self._module = program, module
        names = names or [f"n{at}" for at in range(len(sizes))]
        self._sizes = dict(zip(names, sizes.values(), strict=True))
        self._names = {"torch", "F", "self", "device", "module", *names}
        self._nodes: list[Node] = []
        self._reshaped: dict[Value, Value] = {}
        self._device: torch.device | None = None

    def graph(self) -> Graph:
        program, given, weights, paths, bound = self._program, [], [], {}, []
        places = program.graph.find_nodes(op="placeholder")
        seen: Any = tensors_of([node.meta["val"] for node in places])
        self._device = next((x.device for x in seen if x.device.type != "cpu"), torch.device("cpu"))
        for node, spec in zip(places, program.graph_signature.input_specs, strict=True):
            example = node.meta["val"]
            if not isinstance(example, Tensor):
                bound.append(example)
            elif spec.target is None:
                given.append(self.value(example, node.name))
                bound.append(given[-1])
            elif _holds(self._module, spec.target):
                weights.append(self.value(example, spec.target))
                paths[weights[-1].name] = spec.target
                bound.append(weights[-1])
            elif all("lift_fresh" in str(user.target) for user in node.users):
                bound.append(self._literal(program.constants[spec.target], example))
            else:
                raise Untraceable("it reads a tensor from a list or a global. Make it a buffer.")
        if self._sizes:
            self._narrow_sizes(seen[0].fake_mode.shape_env)
        return self.finish(given + weights, self.read(program.graph_module, bound), paths)

    def _narrow_sizes(self, shapes: Any) -> None:
        """To those around the example's on which every branch goes the same way."""
        asserts = [each for group in shapes.deferred_runtime_asserts.values() for each in group]
        conditions = [each.expr for each in (*shapes.guards, *asserts)]
        for symbol, limits in shapes.var_to_range.items():
            conditions += [
                symbol >= limits.lower,
                symbol <= min(limits.upper, sympy.Integer(2**62)),
            ]
        for condition in conditions:
            formula = self._named(condition, shapes)
            names = sorted(map(str, formula.free_symbols))
            code = compile(PythonPrinter().doprint(formula), "<condition>", "eval")

            def holds(*sizes: int, code: Any = code, names: Any = names) -> bool:
                return eval(
                    code, {"math": math, "torch": torch}, dict(zip(names, sizes, strict=True))
                )

            if len(names) == 1:
                size, least, most = self._sizes[names[0]]
                least = next((n + 1 for n in range(size, least - 1, -1) if not holds(n)), least)
                most = next((n - 1 for n in range(size, most + 1) if not holds(n)), most)
                self._sizes[names[0]] = size, least, most
            elif names:
                ranges = [range(self._sizes[x][1], self._sizes[x][2] + 1) for x in names]
                many = math.prod(map(len, ranges)) > _MOST_COMBINATIONS
                if many or not all(itertools.starmap(holds, itertools.product(*ranges))):
                    raise Untraceable(f"it may branch on two dynamic sizes: {formula}. Mark one.")

    def _named(self, formula: Any, shapes: Any) -> Any:
        names = {each[0]: sympy.Symbol(name, integer=True) for name, each in self._sizes.items()}
        hints = {each: shapes.size_hint(each) for each in formula.free_symbols}
        return sympy.sympify(formula.xreplace({s: names.get(n, n) for s, n in hints.items()}))

    def finish(self, inputs: list[Value], results: Any, paths: dict[str, str]) -> Graph:
        outputs = tuple(each for each in results if isinstance(each, Value))
        nodes = pruned(Graph((), tuple(_functional(self._nodes, inputs, outputs)), outputs)).nodes
        made = [value.name for node in nodes for value in node.makes]
        taken = {value.name for value in inputs}
        free = (name for at in range(len(made) + len(taken)) if (name := f"t{at}") not in taken)
        names = dict(zip(made, free, strict=False))
        graph = Graph(tuple(inputs), tuple(nodes), outputs, paths, self._sizes)
        return graph.with_values(lambda each: replace(each, name=names.get(each.name, each.name)))

    def read(self, traced: fx.GraphModule, bound: Sequence[Any]) -> Any:
        known: dict[fx.Node, Any] = {}
        given = iter(bound)
        for node in traced.graph.nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), known.__getitem__)
            example = node.meta.get("val")
            if node.op == "output":
                return args[0]
            if node.op == "placeholder":
                known[node] = next(given)
            elif node.op == "get_attr":
                held = getattr(traced, node.target)
                known[node] = self._literal(held, held) if isinstance(held, Tensor) else held
            elif node.target is operator.getitem:
                known[node] = args[0][args[1]]
            elif isinstance(example, torch.SymInt | torch.SymFloat | int | float):
                known[node] = self._size(example)
            elif isinstance(example, torch.SymBool) or re.search(
                "assert_(scalar|tensor_metadata)|constrain", str(node.target)
            ):
                known[node] = None
            elif isinstance(node.target, torch._ops.OpOverload) and tensors_of(example):
                known[node] = self._call(node.target, args, kwargs, example)
            elif str(node.target) == "wrap_with_set_grad_enabled" and not args[0]:
                known[node] = [self._detached(each) for each in self.read(args[1], args[2:])]
            elif str(node.target) == "wrap_with_autocast" and not args[2]:
                known[node] = self.read(args[4], args[5:])
            else:
                raise Untraceable(f"a flat graph cannot hold {node.target}.")

    def value(self, example: Tensor, name: str = "step") -> Value:
        name = re.sub(r"\W", "_", name)
        stem = name = name if name.isidentifier() and not keyword.iskeyword(name) else f"w{name}"
        while name in self._names:
            name = stem = f"{stem}_{len(self._names)}"
        self._names.add(name)
        shape, strides = (
            tuple(map(self._size, each)) for each in (example.shape, example.stride())
        )
        return Value(name, shape, str(example.dtype).removeprefix("torch."), strides)

    def _size(self, size: Any) -> Any:
        if not isinstance(size, torch.SymInt | torch.SymFloat):
            return size
        if (hint := size.node.hint) is None:
            raise Untraceable("a size or a number in it depends on the values of a tensor.")
        formula = self._named(size.node.expr, size.node.shape_env)
        if formula.is_number:
            return hint
        text = PythonPrinter().doprint(formula)
        text = text if text.isalnum() else f"({text})"
        return Size(hint, text) if isinstance(hint, int) else Code(text)

    def _call(self, target: Any, args: Any, kwargs: Any, example: Any) -> Any:
        named = {
            each.name: self._plain(
                args[at] if at < len(args) else kwargs.get(each.name, each.default_value)
            )
            for at, each in enumerate(target._schema.arguments)
        }
        name = target.overloadpacket.__name__
        name = name if target.namespace == "aten" else f"{target.namespace}.{name}"
        if named.get("device") not in (None, DEVICE) and name in ("to", "_to_copy"):
            raise Untraceable("it moves a tensor to another device.")
        several = isinstance(example, list | tuple)
        outputs = tuple(
            x if x is None else self.value(x) for x in (example if several else [example])
        )
        if name == "batch_norm" and named["training"] and named["running_mean"]:
            old = named["running_mean"], named["running_var"]
            new = [replace(each, name=f"{outputs[0]}.{each}") for each in old]
            self._add(name, named, (*outputs, *new))
            for buffer, value in zip(old, new, strict=True):
                copy = {"self": buffer, "src": value, "non_blocking": False}
                self._nodes.append(Node("copy_", copy, (None,)))
            return outputs[0]
        if name == "broadcast_tensors":
            pairs = zip(named["tensors"], outputs, strict=True)
            return [self._add("expand", {"self": each}, (wide,))[0] for each, wide in pairs]
        if name == "detach_":  # As `torch.tensor` ends.
            makers = [each.op for each in self._nodes if named["self"] in each.outputs]
            if makers not in (["full"], ["tensor"]):
                raise Untraceable("it detaches a tensor in place. Use `detach`.")
            return named["self"]
        result = self._add(name, named, outputs)
        return result if several else result[0]

    def _add(self, op: str, args: dict[str, Any], outputs: Any) -> tuple[Any, ...]:
        node = canonical(op, args, outputs)
        if isinstance(node, Node) and node.op == "reshape":
            source = self._reshaped.get(node.reads[0], node.reads[0])
            if source.dense and list(source.order) == sorted(source.order):  # So neither copies.
                self._reshaped[outputs[0]] = source
                node = canonical("reshape", {"self": source}, outputs)
        if isinstance(node, Value):
            return (node,)
        self._nodes.append(node)
        return node.outputs

    def _detached(self, value: Any) -> Any:
        if not isinstance(value, Value):
            return value
        return self._add("detach", {"self": value}, (replace(value, name=f"{value}.detached"),))[0]

    def _literal(self, tensor: Tensor, example: Tensor) -> Value:
        if tensor.numel() > _LARGEST_LITERAL or tensor.is_meta:
            raise Untraceable("it makes a large tensor from Python's numbers. Make it a buffer.")
        values = self._plain(tensor.tolist())
        args = {"data": values} if tensor.dim() else {"size": (), "fill_value": values}
        args |= {"dtype": Code(tensor.dtype), "device": DEVICE}
        return self._add("tensor" if tensor.dim() else "full", args, (self.value(example),))[0]

    def _plain(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return tuple(map(self._plain, argument))
        if isinstance(argument, torch.device):
            at_home = self._device is None or argument.type == self._device.type
            return DEVICE if at_home else str(argument)
        if isinstance(argument, torch.dtype | torch.layout | torch.memory_format):
            return Code(argument)
        return argument


def _holds(module: nn.Module, path: str) -> bool:
    try:
        return isinstance(operator.attrgetter(path)(module), Tensor)
    except AttributeError:
        return False


def _functional(nodes: list[Node], inputs: list[Value], outputs: tuple[Value, ...]) -> list[Node]:
    """Makes `relu_` a `relu`, wherever nothing else could see the write."""
    memory = {value: value for value in inputs}
    last_read = {value: at for at, node in enumerate(nodes) for value in node.reads}
    last_read |= dict.fromkeys((*inputs, *outputs), len(nodes))
    result = []
    for at, node in enumerate(nodes):
        if node.mutates and node.op.endswith("_") and node.op != "copy_" and node.makes:
            target = node.reads[0]
            aliases = [value for value in memory if memory[value] == memory[target]]
            widens = any(x.dtype != target.dtype and x.floating for x in node.reads)
            unseen = all(last_read.get(value, 0) <= at for value in aliases)
            if unseen and not widens and hasattr(torch.ops.aten, node.op[:-1]):
                pure = canonical(node.op[:-1], dict(node.args), tuple(node.makes))
                node = (
                    pure if isinstance(pure, Node) else Node("clone", {"self": pure}, node.outputs)
                )
        shares = node.op in _MAY_ALIAS or node.op.endswith("_")
        memory |= {value: memory[node.reads[0]] if shares else value for value in node.makes}
        result.append(node)
    return result
