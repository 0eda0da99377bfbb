"""Flattens and cuts problems. This runs their code, on tensors without data where it can."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rl.errors import ProblemError
from rl.forms.cards import Card
from rl.graphs.cutting import Cut, as_problem, cut, work_in
from rl.graphs.flatten import arguments, flatten
from rl.graphs.graph import CALL, Graph, Node
from rl.graphs.layouts import measured
from rl.graphs.spelling import problem_source
from rl.problem import Problem, Sizes
from rl.run_folder.kept import key_of
from rl.run_folder.table import Parts, Posed
from rl.tasks.fragments.cuts import KeepingChannelsLast, cut_for_model, without_idle_steps
from rl.tasks.plugins import explain
from rl.teacher import solve
from rl.workflows.table.assembly import forward_source

# Beyond this, the teacher takes minutes to write a file that takes longer to compile.
_MOST_AS_ONE = 64
_Traced = tuple[Graph, list[Tensor]]


@dataclass(frozen=True)
class Posing:
    full_size: bool
    fragment_size: int
    channels_last: bool
    card: Card


def pose_all(problems: Sequence[Problem], posing: Posing) -> list[Posed]:
    return [_pose(problem, posing) for problem in problems]


@torch.no_grad()
def _pose(problem: Problem, posing: Posing) -> Posed:
    def in_fragments(graph: Graph, tensors: list[Tensor]) -> Cut:
        size, last = posing.fragment_size, posing.channels_last
        return cut_for_model(graph, tensors, size, problem.library_ops, last)

    def taught(graph: Graph) -> str | None:
        within = work_in(graph) <= max(_MOST_AS_ONE, posing.fragment_size)
        return solve(graph, problem.allow_tf32, posing.card) if within else None

    def parts(way: Callable[..., Cut], allowed: tuple[str, ...]) -> Parts:
        cuts = [way(*each) for each in traced]
        graphs = {name: graph for each in cuts for name, graph in each.fragments.items()}
        fragments = [as_problem(*each, problem.allow_tf32) for each in graphs.items()]
        return Parts(
            problem=sized,
            forward=forward_source(cuts),
            fragments=[replace(each, library_ops=allowed) for each in fragments],
            teacher=list(map(taught, graphs.values())),
        )

    try:
        sized = problem if posing.full_size else _reduced(problem)
        traced = [trace(problem, sizes) for sizes in sized.shapes]
        flat = parts(_whole, problem.library_ops)
        return Posed(problem=problem, parts={"flat": flat, "fragments": parts(in_fragments, ())})
    except Exception as error:  # Any of PyTorch's operators may be in it.
        cause = str(error) if isinstance(error, ProblemError) else explain(error)
        return Posed(problem=problem, fault=cause[:300])


def _reduced(problem: Problem) -> Problem:
    """A fragment's sizes are written out, so the Scorer cannot scale it down by itself."""
    from rl.scoring.verifier import scaling  # Importing this changes a setting of PyTorch's.

    target = scaling.TARGET_ELEMENTS[0]
    shapes = problem.cpu_shapes or tuple(
        scaling.scale_down(problem, sizes, target)[0] for sizes in problem.shapes
    )
    return replace(problem, shapes=shapes, cpu_shapes=shapes)


def trace(problem: Problem, sizes: Sizes) -> _Traced:
    from rl.scoring.verifier.reference import Reference  # So does this.

    def on(device: str) -> _Traced:
        reference = Reference(problem, sizes, device)
        model, inputs = reference.build(0, random_weights=False), reference.inputs(0)
        graph = without_idle_steps(flatten(model, inputs))
        tensors = [each.to("meta") for each in arguments(graph, model, inputs)]
        with KeepingChannelsLast():
            return measured(graph, tensors), tensors

    try:
        return on("meta")
    except Exception:  # It needs values.
        return on("cpu")


def _whole(graph: Graph, tensors: list[Tensor]) -> Cut:
    """Spelt as a fragment if it is one. Its updates of running statistics then stay outside."""
    if work_in(graph) <= _MOST_AS_ONE:
        found = cut(graph, lambda _: True, frozenset())
        if sum(node.op.startswith(CALL) for node in found.graph.nodes) == 1:
            return found
    name = f"whole_{key_of(problem_source(graph))[:8]}"
    call = Node(CALL + name, {str(at): x for at, x in enumerate(graph.inputs)}, graph.outputs)
    return Cut(replace(graph, nodes=(call,)), {name: graph})
