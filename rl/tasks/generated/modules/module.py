"""A flat graph as a module, and its solution as that module's."""

import ast
import itertools
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from random import Random
from textwrap import indent

from rl.graphs.graph import CONVOLUTIONS, Graph, Node, Value
from rl.graphs.spelling import function_source
from rl.tasks.generated.modules import calls
from rl.tasks.generated.modules.file import File

_ARGUMENTS = (("x", "y", "z", "w"), ("x", "other", "third"), ("A", "B", "C"), ("a", "b", "c"))
_COMPARED = (("predictions", "targets"), ("output", "target"), ("x", "y"))
_RESULTS = ("out", "result", "h", "hidden", "value", "tmp")
_PLAIN = (ast.Name, ast.Call, ast.Attribute, ast.Subscript)
_FORWARD = re.compile(r"(?<=^class ModelNew\(torch\.nn\.Module\):\n).*\n", re.MULTILINE)


@dataclass(frozen=True)
class Module:
    source: str
    cpu_sizes: dict[str, int]
    constructor: str
    arguments: tuple[str, ...]
    inputs: dict[str, tuple[str, str]]
    """Of each input of the flat graph: what gives it in `forward`, and its shape."""

    def solution(self, graph: Graph, flat: str) -> str:
        """`flat` solves the `graph`. Comments flatten the module first, so that a model goes on
        from lines that it knows."""
        steps = [f"{name} = {given}, of [{shape}]" for name, (given, shape) in self.inputs.items()]
        steps += map(str.strip, function_source(graph, "forward").splitlines()[1:])
        lines = [f"{self.constructor}\n", f"def forward(self, {', '.join(self.arguments)}):"]
        lines += [f"    {name} = {given}" for name, (given, _) in self.inputs.items()]
        code = _FORWARD.sub(lambda _: indent("\n".join(lines), " " * 4) + "\n", flat)
        code = code.replace("import torch\n", "import torch\nimport torch.nn as nn\n", 1)
        return "".join(f"# {step}\n" for step in steps) + code


def is_everyday(graph: Graph) -> bool:
    """Whether a module could be so, with inputs as `torch.rand` makes them."""
    laid_out = all(
        x.dense and (_turned(x) or list(x.order) == sorted(x.order)) for x in graph.inputs
    )
    odd = any(re.search("batch_norm|backward|reshape", node.op) for node in graph.nodes)
    single = all(x.dtype == "float32" for x in graph.inputs if x.floating)
    return laid_out and single and not odd and len(graph.outputs) == 1


def as_module(graph: Graph, small: Mapping[str, int], random: Random) -> Module:
    """The `graph` is everyday. `small` has the CPU's value of each name in its sizes."""
    forward = _Forward(graph, file := File(random, small))
    for node in graph.nodes:
        forward.add(node)
    lines = [*forward.lines, f"return {forward.texts[graph.outputs[0]]}"]
    source, constructor = file.written(lines, forward.drawn, [node.op for node in graph.nodes])
    inputs = {
        x.name: (forward.texts[x], ", ".join(map(file.shown, _stored(x)))) for x in graph.inputs
    }
    return Module(source, file.cpu_sizes, constructor, tuple(forward.drawn), inputs)


class _Forward:
    def __init__(self, graph: Graph, file: File) -> None:
        self._graph, self._file, pick = graph, file, file.random.choice
        self.lines: list[str] = []
        self.texts: dict[Value, str] = {}
        self.drawn: dict[str, str] = {}
        """What `get_inputs` makes each argument with."""
        self._multiplies = graph.nodes[0].op == "matmul"
        names = pick(_ARGUMENTS) if self._multiplies or file.chance(0.2) else _ARGUMENTS[0]
        self._names = iter(names if graph.outputs[0].shape else pick(_COMPARED))
        self._uses = Counter(value for node in graph.nodes for value in node.reads)
        self._nesting, self._draws = pick((0, 0.6, 1, 1)), pick(("rand", "rand", "randn"))
        # In a plain chain, each step may take the name of the one before.
        chained = all(a.makes[0] in b.reads for a, b in itertools.pairwise(graph.nodes))
        self._one_name = chained and max(self._uses.values()) == 1 and file.chance(0.6)

    def add(self, node: Node) -> None:
        file, result = self._file, node.makes[0]
        given = self._text(node.reads[0])
        if member := calls.layer(node, file):
            held = {name: x for name in ("weight", "bias") if (x := node.args.get(name))}
            self.texts |= {value: f"{member}.{name}" for name, value in held.items()}
            text = f"{member}({given})"
        else:
            names = {x: _grouped(self._text(x)) for x in node.reads}
            text = calls.call(node.with_values(lambda x: replace(x, name=names.get(x, "_"))), file)
            text = ast.unparse(ast.parse(text))  # Without the brackets that it does not need.
        if self._uses[result] > 1 or len(text) > 70 or not file.chance(self._nesting):
            name = next(iter(self.drawn))
            if not self._one_name:
                name = file.unused("forward", file.random.choice(_RESULTS))
            self.lines.append(f"{name} = {text}")
            text = name
        self.texts[result] = text

    def _text(self, value: Value) -> str:
        """An input is named when it is first read."""
        if value in self.texts:
            return self.texts[value]
        file, pick, shape = self._file, self._file.random.choice, _stored(value)
        if self._multiplies and len(shape) == 2 and file.chance(0.7):
            sizes = [file.size(each, pick("MKNL")) for each in shape]
        elif self._graph.nodes[0].op in CONVOLUTIONS:
            sizes = file.sizes(shape, "in_channels")
        else:
            sizes = file.sizes(shape, pick(("channels", "features", "dim", "num_features")))
        learnt = self.drawn and value.floating and not value.span and not self._multiplies
        if learnt and sum(size > 1 for size in shape) == 1 and shape != self._graph.inputs[0].shape:
            wish = pick(("bias", "scale", "shift", "gamma"))
            made = f"nn.Parameter(torch.randn({file.setting(f'{wish}_shape', shape)}))"
            return self.texts.setdefault(value, file.member(wish, made))
        name = file.unused("forward", next(self._names, "operand"))
        self.drawn[name] = self._drawn(value, ", ".join(sizes) or "()")
        turn = pick((".T", ".T", ".t()", ".transpose(0, 1)")) * _turned(value)
        return self.texts.setdefault(value, name + turn)

    def _drawn(self, value: Value, sizes: str) -> str:
        low, high = value.span or (0, 1)
        if value.dtype == "bool":
            return f"torch.rand({sizes}) < 0.5"
        if not value.floating:
            return f"torch.randint({int(low)}, {int(high) + 1}, ({sizes},))"
        if value.span:
            return f"torch.empty({sizes}).uniform_({low:g}, {high:g})"
        # A long sum of products would otherwise saturate whatever follows it.
        for node in self._graph.nodes[:-1]:
            if node.op == "matmul" and value == node.reads[1]:
                return f"torch.randn({sizes}) * {value.shape[-2] ** -0.5:.2g}"
        return f"torch.{self._draws}({sizes})"


def _grouped(text: str) -> str:
    plain = isinstance(ast.parse(text, mode="eval").body, _PLAIN)
    return text if plain else f"({text})"


def _turned(value: Value) -> bool:
    return value.order == (1, 0)


def _stored(value: Value) -> tuple[int, ...]:
    return value.shape[::-1] if _turned(value) else value.shape
