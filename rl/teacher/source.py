"""Writes a graph's kernels, and the module that launches them, as one file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import indent

from rl.forms.cards import Card
from rl.graphs.graph import Graph
from rl.teacher.body import Body
from rl.teacher.launcher import Launcher
from rl.teacher.lowering import Lowering
from rl.teacher.schedule import schedule
from rl.teacher.terms import Unsupported, atoms, union
from rl.teacher.tuned import tuned_product
from rl.teacher.windows import SHAPING

_LIBDEVICE = "from triton.language.extra import libdevice\n"
IMPORTS = f"import torch\nimport triton\nimport triton.language as tl\n{_LIBDEVICE}"


@dataclass(frozen=True)
class Style:
    """How a lesson follows its problem's own lines."""

    names: Mapping[str, str] = field(default_factory=dict)
    """The problem's names for the graph's values."""
    remarks: Mapping[str, str] = field(default_factory=dict)
    """A comment above the lines that compute a value."""
    ending: str = ""
    """A comment on the result."""
    constructor: str = ""
    """Of the module, which then holds the graph's `weights`."""
    for_use: bool = False
    """No lesson, so brevity counts for less than speed, and than keeping NaN as PyTorch does."""
    plain: bool = False
    """Every choice follows from what the problem's text shows, and none from a product of sizes."""


def write(graph: Graph, style: Style, allow_tf32: bool = True, card: Card | None = None) -> str:
    """With a `card`, one large product is tuned for it. Raises `Unsupported`."""
    lowering = _lowered(graph, style)
    numbers = range(1, len(graph.outputs) + 1) if len(graph.outputs) > 1 else [""]
    wishes = [x.name for x in graph.outputs] if style.plain else [f"out{n}" for n in numbers]
    results = list(map(lowering.store, graph.outputs, wishes))
    kernels, launcher = schedule(lowering), Launcher(lowering.inputs)
    held = graph.weights if style.constructor else {}
    given = {x.name: memory.name for x, memory in zip(graph.inputs, lowering.inputs, strict=True)}
    lines = [f"{given.pop(name)} = self.{path}" for name, path in held.items()] + lowering.prelude
    parts = [IMPORTS]
    for number, kernel in enumerate(kernels, 1):
        body = Body(kernel, lowering, allow_tf32)
        if card and (tuned := tuned_product(kernel, body, launcher, graph, card, allow_tf32)):
            # The form's names are global, so a file has one.
            parts[0], card = tuned[0].replace("as tl\n", f"as tl\n{_LIBDEVICE}", 1), None
            lines += tuned[1]
            continue
        name = lowering.reserve(f"kernel{number}") if len(kernels) > 1 else "kernel"
        ending = style.ending if kernel is kernels[-1] else ""
        text = body.text(ending and f"return x: {ending}")
        parameters, launch = launcher.launch(name, kernel, body, ending)
        parts.append(f"@triton.jit\ndef {name}({parameters}):\n{_block([text])}")
        lines += launch
    lines.append(f"return {', '.join(memory.name for memory in results)}")
    forward = f"def forward(self, {', '.join(given.values())}):\n{_block(lines)}"
    parts.append(f"class ModelNew(torch.nn.Module):\n{style.constructor}{_block([forward])}")
    return "\n\n".join(parts)


def _lowered(graph: Graph, style: Style) -> Lowering:
    if not (graph.inputs and graph.outputs):
        raise Unsupported("a graph without inputs or outputs")
    lowering = Lowering(graph, style.names, style.remarks, style.for_use, style.plain)
    for node in graph.nodes:
        lowering.begin(node)
        if node.op in SHAPING and node.reads[0].floating:
            lowering.views[node.makes[0]] = SHAPING[node.op](lowering, node)
        else:
            lowering.lower(node)
    for view in lowering.views.values():
        if len(union(view.dims)) < len(atoms(sum(view.dims, ()))):
            raise Unsupported("two dimensions of a tensor would share an index")
    return lowering


def _block(lines: Sequence[str]) -> str:
    return indent("\n".join(lines).rstrip(), " " * 4) + "\n"
