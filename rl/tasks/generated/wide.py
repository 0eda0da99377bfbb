"""Makes a problem of a wide level's draw, on its own side of the split."""

import functools
from dataclasses import dataclass, replace
from random import Random
from typing import TYPE_CHECKING

from rl.graphs.graph import VIEWS, Graph, Size
from rl.tasks.flat import steps_in
from rl.tasks.generated import operators as ops
from rl.tasks.generated.drawing import MOST_ELEMENTS, Draw, Unfit
from rl.tasks.generated.levels import MODULES, WIDE_LEVELS
from rl.tasks.generated.recipe import SALT, split_by

if TYPE_CHECKING:
    from rl.tasks.generated.modules.module import Module

# An operator's word in a structure, where that is not its name. They are those of levels 1 to 6.
_WORDS = {
    **dict.fromkeys(("relu", "leaky_relu", "abs"), "kink"),
    **dict.fromkeys(("sigmoid", "tanh"), "logistic"),
    **dict.fromkeys(("max", "min", "amax", "amin"), "extreme"),
    **dict.fromkeys(("maximum", "minimum"), "choice"),
    **dict.fromkeys(("sin", "cos"), "wave"),
    **dict.fromkeys(("clone", "contiguous", "detach", "reshape", "to"), ""),
    **{"sub": "add", "mul": "product", "div": "quotient", "pow": "square", "mean": "sum"},
    **{"hardtanh": "clamp", "selu": "elu", "log1p": "log", "sqrt": "root", "var": "variance"},
    **{"linalg_vector_norm": "length", "layer_norm": "centre rms_norm"},
}
# Alone, a word that levels 1 to 6 lack is always in the training split.
_SHARED = {
    each.family
    for each in (*ops.SAME_SHAPE, *ops.REDUCTIONS, *ops.NORMALISATIONS, *ops.SOFTMAXES, ops.LINEAR)
}


@dataclass(frozen=True)
class Drawn:
    graph: Graph
    """With its sizes as numbers."""
    source: str
    cpu_sizes: dict[str, int]
    module: "Module | None" = None
    """Where the problem is this, and not the flat `source`."""


def structure_in(source: str) -> str:
    """As `recipe.structure`, of a flat problem."""
    arithmetic = ("add", "sub", "mul", "div")
    ops_ = (x.op for x in steps_in(source) if x.tensors > 1 or x.op not in arithmetic)
    return " ".join(sorted(word for op in ops_ for word in _WORDS.get(op, op).split()))


@functools.lru_cache(1 << 15)  # A warm start needs each twice: for the problem, and to solve it.
def draw_graph(split: str, level: int, seed: int, index: int) -> Drawn:
    from rl.graphs.cutting import cut  # These import torch.
    from rl.graphs.spelling import problem_source
    from rl.tasks.generated.modules.module import as_module, is_everyday

    random = Random(f"{SALT} {split} {level} {seed} {index}")
    while True:
        try:
            WIDE_LEVELS[level][0](draw := Draw(random))
        except Unfit:
            continue
        if not (graph := _finished(draw)) or (level == MODULES and not is_everyday(graph)):
            continue
        # Cutting names, orders and draws the tensors as it does for any fragment.
        if len(fragments := cut(graph, lambda _: True, frozenset()).fragments) != 1:
            continue
        [fragment] = fragments.values()
        found = structure_in(source := problem_source(fragment))
        alone = " " not in found and found not in _SHARED
        # A step may have chosen a small value for a size that follows from others.
        settable = all(map(str.isidentifier, draw.sizes))
        if settable and ("train" if alone else split_by(found)) == split:
            small = {name: each for name, (_, each) in draw.sizes.items()}
            module = as_module(fragment, small, random) if level == MODULES else None
            return Drawn(_in_numbers(fragment), source, small, module)


def _finished(draw: Draw) -> Graph | None:
    made = [node.makes[0] for node in draw.sketch.nodes if node.op not in VIEWS]
    overflows = draw.dtype == "float16" and draw.has("sum", "vector_norm", "pow")
    largest = max(x.numel for x in (*made, *draw.sketch.inputs))
    if not made or overflows or largest > 2 * MOST_ELEMENTS:
        return None
    if draw.work > 5 and draw.chance(0.8):
        return None
    sizes = {name: (int(real),) * 3 for name, (real, _) in draw.sizes.items()}
    graph = draw.sketch.graph(sizes=sizes)
    # What is cut from a longer chain may have to hand on an earlier value too.
    if len(made) > 1 and draw.chance(0.15 if len(made) == 5 else 0.04):
        return replace(graph, outputs=(*graph.outputs, draw.pick(made[-4:-1])))
    return graph


def _in_numbers(graph: Graph) -> Graph:
    def plain(each: object) -> object:
        if isinstance(each, tuple):
            return tuple(map(plain, each))
        return int(each) if isinstance(each, Size) else each

    graph = graph.with_values(lambda x: replace(x, shape=tuple(map(int, x.shape))))
    nodes = (replace(x, args={k: plain(v) for k, v in x.args.items()}) for x in graph.nodes)
    return replace(graph, nodes=tuple(nodes), sizes={})
