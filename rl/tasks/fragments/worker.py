"""The fork server whose children cut models and problems."""

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from rl.digests import text_digest
from rl.errors import ProblemError
from rl.graphs.cutting import Cut, cut, work_in
from rl.graphs.flatten import arguments, flatten
from rl.graphs.graph import CONVOLUTIONS, Graph
from rl.graphs.spelling import problem_source
from rl.sandbox.channel import Channel
from rl.sandbox.server import ForkLoop
from rl.tasks.flat import flat_mark
from rl.tasks.fragments.cuts import cut_for_model, without_idle_steps
from rl.tasks.fragments.integers import with_ranges
from rl.tasks.fragments.models import model_and_inputs, without_data
from rl.tasks.fragments.shrinking import with_names
from rl.tasks.generated.solution import flat_solution
from rl.tasks.plugins import explain

_SIZE, _MOST_INPUTS, _MOST_ELEMENTS = 5, 16, 1 << 28
_LIBRARY_OPS = ("convolution", "addmm", "mm")
# No generated problem or fragment has more operators.
_MOST_AS_A_WHOLE = 16


def of_model(library: str, model: str, version: str) -> list[dict[str, Any]]:
    module, inputs = model_and_inputs(library, model)
    fragments: dict[str, Graph] = {}
    batch_norms = any(hasattr(each, "running_mean") for each in module.modules())
    for training in (False, True)[: 1 + batch_norms]:
        graph, tensors = _traced(module.train(training), inputs)
        for each in _in_both_layouts(graph, tensors, _SIZE, _LIBRARY_OPS):
            fragments |= each.fragments
    records = {}
    for name, fragment in fragments.items():
        values = (*fragment.inputs, *fragment.outputs)
        too_much = len(values) > _MOST_INPUTS or max(x.numel for x in values) > _MOST_ELEMENTS
        id = f"{name.rpartition('_')[0]}_{text_digest(problem_source(fragment))[:10]}"
        if any(x.floating for x in fragment.outputs) and not too_much and id not in records:
            named, small = with_names(fragment)
            solutions = [flat_solution(fragment, stepwise) for stepwise in (False, True)]
            source = problem_source(with_ranges(named))
            records[id] = {"id": id, "source": source, "small": small, "solutions": solutions}
    return list(records.values())


def of_problem(source: str, mode: str | None, library_ops: list[str], size: int) -> list[str]:
    """One that cannot be traced is never posed by fragments, and has none."""
    namespace: dict[str, Any] = {"__name__": __name__}
    try:
        exec(source, namespace)
        given = namespace.get("get_init_inputs", list)() or ()
        model = without_data(lambda: namespace["Model"](*given))
        with torch.device("meta"):
            inputs = namespace["get_inputs"]()
        graph, tensors = _traced(model.train(mode == "train") if mode else model, inputs)
    except Exception:
        return []
    cuts = _in_both_layouts(graph, tensors, size, library_ops)
    if work_in(graph) <= _MOST_AS_A_WHOLE:
        cuts.append(cut(graph, lambda _: True, frozenset()))
    marks = {flat_mark(problem_source(x)) for each in cuts for x in each.fragments.values()}
    return sorted(filter(None, marks))


def _in_both_layouts(
    graph: Graph, tensors: list[torch.Tensor], size: int, library_ops: Sequence[str]
) -> list[Cut]:
    layouts = (False, True)[: 1 + any(node.op in CONVOLUTIONS for node in graph.nodes)]
    return [cut_for_model(graph, tensors, size, library_ops, last) for last in layouts]


def _traced(module: torch.nn.Module, inputs: Any) -> tuple[Graph, list[torch.Tensor]]:
    def on(device: str) -> tuple[Graph, list[torch.Tensor]]:
        given = tree_map_only(torch.Tensor, lambda x: torch.empty_like(x, device=device), inputs)
        graph = without_idle_steps(flatten(module.to_empty(device=device), given))
        return graph, [each.to("meta") for each in arguments(graph, module, given)]

    try:
        # Nothing touches this memory. Without any, a model's own `torch.tensor` has no value.
        return on("cpu")
    except (ProblemError, RuntimeError):
        return on("meta")


def _recurrent_results(self: Any, x: torch.Tensor, state: Any = None) -> Any:
    """Only their shapes. No fragment holds such a layer, and tracing its steps takes a minute."""
    ways, width = 1 + self.bidirectional, self.proj_size or self.hidden_size
    last = (ways * self.num_layers, *x.shape[1 - self.batch_first :][: x.dim() - 2])
    shapes = (*x.shape[:-1], ways * width), (*last, width), (*last, self.hidden_size)
    output, hidden, cell = (torch.empty(each, dtype=x.dtype, device=x.device) for each in shapes)
    return output, (hidden, cell) if self.mode == "LSTM" else hidden


def _serve(channel: Channel) -> None:
    torch.backends.mha.set_fastpath_enabled(False)  # As in the Scorer.
    warnings.simplefilter("ignore")
    for layer in (torch.nn.RNN, torch.nn.LSTM, torch.nn.GRU):
        layer.forward = _recurrent_results  # type: ignore[method-assign]
    while True:
        # A problem may load a model from the user's cache.
        environment, job = channel.receive()
        own = {"TMPDIR": str(Path.cwd()), "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
        os.environ.update(environment | own)
        answer: object
        try:
            with torch.no_grad():
                answer = of_model(**job) if "model" in job else of_problem(**job)
        except Exception as error:  # Any of another library's code may be in it.
            answer = str(error) if isinstance(error, ProblemError) else explain(error)[:300]
        channel.send(answer)


if __name__ == "__main__":
    descriptor, memory_bytes = map(int, sys.argv[1:])
    ForkLoop(Channel(descriptor), {"cutter": _serve}, memory_bytes).serve()
