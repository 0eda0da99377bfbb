"""Writes a graph's kernels, and the module that launches them, as one file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import indent

from rl.graphs.graph import Graph
from rl.teacher.addresses import Sizes
from rl.teacher.body import Body
from rl.teacher.lowering import Lowering
from rl.teacher.schedule import Kernel, schedule
from rl.teacher.terms import Memory, Unsupported, atoms, union
from rl.teacher.windows import SHAPING

IMPORTS = """\
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
"""


@dataclass(frozen=True)
class Style:
    """What makes a solution follow a problem that is not spelt as its graph is."""

    names: Mapping[str, str] = field(default_factory=dict)
    """The problem's names for the graph's values."""
    remarks: Mapping[str, str] = field(default_factory=dict)
    """A comment above the lines that compute a value."""
    ending: str = ""
    """A comment on the result."""
    constructor: str = ""
    """Of the module, which then holds the graph's `weights`."""


def write(graph: Graph, style: Style, allow_tf32: bool = True) -> str:
    """Raises `Unsupported`."""
    lowering = Lowering(graph, style.names, style.remarks)
    for node in graph.nodes:
        lowering.begin(node)
        if node.op in SHAPING and node.makes[0].floating:
            lowering.views[node.makes[0]] = SHAPING[node.op](lowering, node)
        else:
            lowering.lower(node)
    numbers = range(1, len(graph.outputs) + 1) if len(graph.outputs) > 1 else [""]
    results = [lowering.store(x, f"out{n}") for x, n in zip(graph.outputs, numbers, strict=False)]
    if not (graph.inputs and graph.outputs):
        raise Unsupported("a graph without inputs or outputs")
    for view in lowering.views.values():
        if len(union(view.dims)) < len(atoms(sum(view.dims, ()))):
            raise Unsupported("two dimensions of a tensor would share an index")
    kernels = schedule(lowering)
    held = graph.weights if style.constructor else {}
    given = {x.name: memory.name for x, memory in zip(graph.inputs, lowering.inputs, strict=True)}
    lines = [f"{given.pop(name)} = self.{path}" for name, path in held.items()] + lowering.prelude
    parts = [IMPORTS]
    for number, kernel in enumerate(kernels, 1):
        name = lowering.reserve(f"kernel{number}") if len(kernels) > 1 else "kernel"
        ending = style.ending if kernel is kernels[-1] else ""
        definition, launch = _kernel(name, kernel, lowering, ending, allow_tf32)
        parts.append(definition)
        lines += launch
    lines.append(f"return {', '.join(memory.name for memory in results)}")
    forward = f"def forward(self, {', '.join(given.values())}):\n{_block(lines)}"
    parts.append(f"class ModelNew(torch.nn.Module):\n{style.constructor}{_block([forward])}")
    return "\n\n".join(parts)


def _kernel(
    name: str, kernel: Kernel, lowering: Lowering, ending: str, allow_tf32: bool
) -> tuple[str, list[str]]:
    """Its definition, and the lines that launch it."""
    inputs = lowering.inputs
    body = Body(kernel, inputs, lowering.taken, allow_tf32)
    text, sizes = body.text(ending and f"return x: {ending}"), body.sizes
    given = [memory.name for memory in inputs]
    made = [memory for _, memory in kernel.stores]
    pointers = sorted(
        body.pointers.values(),
        key=lambda each: (each[1] in made, [*given, each[1].name].index(each[1].name)),
    )
    known = {name: sizes.read(axes) for name, axes in sizes.named.items()}
    if "columns" in sizes.values and (whole := sizes.read(kernel.space)).endswith("numel()"):
        known["rows"] = f"{whole} // columns" if not body.dot else known["rows"]
    values = sizes.values | {n: known[n] for n in sizes.values if n in known}
    values = dict(sorted(values.items(), key=lambda each: each[0] != "columns"))
    known |= {name: name for name in values}
    parameters = [pointer for pointer, _ in pointers]
    parameters += [name + ": tl.constexpr" * (name in sizes.divisors) for name in values]
    blocks = body.layout.blocks.format_map(known)
    parameters += [f"{each}: tl.constexpr" for each in ("ROWS", "BLOCK") if f"{each}=" in blocks]
    tensors = [dense(memory) if memory.name in given else memory.name for _, memory in pointers]
    launch = [
        *(f"{name} = {value}" for name, value in values.items() if name != value),
        *[f"# {ending}"] * bool(ending),
        *(f"{memory.name} = {allocation(memory, inputs, sizes)}" for memory in made),
        f"grid = ({body.layout.grid.format_map(known)})",
        f"{name}[grid]({', '.join([*tensors, *values, blocks])})",
    ]
    return f"@triton.jit\ndef {name}({', '.join(parameters)}):\n{_block([text])}", launch


def dense(memory: Memory) -> str:
    """An input as its kernel reads it. This copies only one that is not laid out as expected."""
    if memory.strided:
        return memory.name
    turned = memory.order != tuple(sorted(memory.order))
    return f"{memory.name}{f'.permute{memory.order}' * turned}.contiguous()"


def allocation(memory: Memory, inputs: Sequence[Memory], sizes: Sizes) -> str:
    dims = [atoms(dim) for dim in memory.dims]
    shape = f"({', '.join(map(sizes.read, dims))}{',' * (len(dims) == 1)})"
    for each in reversed(inputs):
        theirs = [atoms(dim) for dim in each.dims]
        if dims and dims in (theirs, theirs[:-1]):
            shape = f"{each.name}.shape{'[:-1]' * (dims != theirs)}"
    like = next((each for each in inputs if each.dtype == memory.dtype), None)
    dtype = f"{like.name}.dtype" if like else f"torch.{memory.dtype}"
    if memory.order != tuple(sorted(memory.order)):
        device = f"{inputs[0].name}.device"
        return f"torch.empty_permuted({shape}, {memory.order}, dtype={dtype}, device={device})"
    return f"{(like or inputs[0]).name}.new_empty({shape}{f', dtype={dtype}' * (not like)})"


def _block(lines: Sequence[str]) -> str:
    return indent("\n".join(lines).rstrip(), " " * 4) + "\n"
