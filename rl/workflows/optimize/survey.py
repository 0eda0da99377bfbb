"""Flattens a subject, cuts it in each way that may pay, and finds where its time goes."""

import contextlib
import functools
import inspect
import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rl.errors import UsageError
from rl.graphs.algebra import sums_first
from rl.graphs.cutting import LIBRARY, Cut, cut, work_in
from rl.graphs.flatten import Untraceable, arguments, as_call, flatten, tensors_of
from rl.graphs.gradient import Gradient, gradient_of
from rl.graphs.graph import CALL, PRODUCTS, Graph
from rl.graphs.layouts import biases_apart, channels_last, measured
from rl.graphs.package.checking import expect, observe
from rl.graphs.package.guard import described, fingerprints
from rl.graphs.package.writing import Blueprint, Traced
from rl.graphs.spelling import as_function, drawn
from rl.problem import Problem
from rl.scoring.conditions import WithoutDropout
from rl.scoring.gpu.turns import holding_gpu, load_libraries
from rl.tasks.plugins import explain, import_function
from rl.teacher import covers
from rl.workflows.optimize.reliance import settings_read
from rl.workflows.optimize.subjects import Subject, inputs_inside, modes_of

MOST_OPERATORS = 64  # The gradient of a norm and its tail takes some 50.
_MOST_AS_A_WHOLE = 32
_MOST_PROCESSES = 8
_PEAKS = 8  # A proof has gradients, float64 and autotuning, and the Scorer works beside it.
_SECONDS_PER_FRAGMENT = 900  # With its waits for the GPU.


class NoGraph(UsageError):
    """Neither the subject nor any of its submodules can be traced."""


@dataclass
class Survey:
    blueprint: Blueprint
    origins: dict[str, tuple[int, str]] = field(default_factory=dict)
    """Of each case, its example and its mode."""
    costs: dict[str, float] = field(default_factory=dict)
    """Of each fragment, the seconds of all its calls in eager PyTorch. On a CPU, their elements."""
    seconds: dict[str, dict[str, float]] = field(default_factory=dict)
    """Of one call of each fragment: by the teacher's "candidate", and by PyTorch's baselines."""
    notes: list[str] = field(default_factory=list)
    gpu: int = 0
    room: int = 1
    """How many processes may hold the subject on its GPU at once."""


def teachable(fragment: Graph) -> bool:
    return work_in(fragment) <= MOST_OPERATORS and covers(fragment)


def survey(subject: Subject, with_model: bool) -> Survey:
    """`with_model`, there are also cuts that only a language model could solve."""
    problem = subject.source if isinstance(subject.source, Problem) else None
    found = Survey(Blueprint(subject.name, "cpu", problem=problem.source if problem else None))
    for at, (model, inputs) in enumerate(subject.examples()):
        found.blueprint.allow_tf32 = torch.backends.cuda.matmul.allow_tf32
        if tensors_of(inputs)[0].is_cuda:
            found.blueprint.device = torch.cuda.get_device_name()
        load_libraries(model)
        earlier: dict[str, Traced] = {}
        for turn, mode in enumerate(modes_of(model)):
            for case, tensors in _cases(model, inputs, found.notes, gradients=not problem):
                twin = earlier.setdefault(case.guard["path"], case)
                if twin is not case and (twin.graph, twin.result) == (case.graph, case.result):
                    for one, other in zip(
                        twin.guard["settings"], case.guard["settings"], strict=True
                    ):
                        differs = one["training"] != other["training"]
                        one |= other
                        if differs:
                            del one["training"]
                elif not (problem and turn):
                    case.name = f"{mode}{len(found.origins)}"
                    case.cuts = _cuts(case.graph, tensors, with_model)
                    if case.guard["path"] and not case.cuts["fused"].fragments:
                        continue
                    found.origins[case.name] = at, mode
                    found.blueprint.cases.append(case)
                    _add_costs(found, case, tensors[0].device.type, gradients=not problem)
    found.notes = list(dict.fromkeys(found.notes))
    if not found.blueprint.cases:
        raise NoGraph(f"nothing of {subject.name} can be optimised. {' '.join(found.notes)}")
    if found.blueprint.device != "cpu":
        free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
        fitting = free // (_PEAKS * torch.cuda.max_memory_allocated())
        found.gpu = torch.cuda.current_device()
        found.room = max(1, min(fitting, len(os.sched_getaffinity(0)), _MOST_PROCESSES))
    return found


def steady(graph: Graph) -> Any:
    """A comparison's conditions. No two ways draw the same random mask."""
    drops = any("dropout" in node.op or node.args.get("dropout_p") for node in graph.nodes)
    return WithoutDropout() if drops else contextlib.nullcontext()


def seconds_of(call: Callable[[], Any]) -> float:
    from triton.testing import do_bench

    return do_bench(call, warmup=2, rep=20, return_mode="median") / 1e3


def _cases(
    model: nn.Module, inputs: dict[str, Any], notes: list[str], gradients: bool
) -> Iterator[tuple[Traced, list[Tensor]]]:
    """The whole model, or else the largest of its submodules that have a graph."""
    inside = functools.cache(lambda: inputs_inside(model, inputs))

    def walk(path: str, module: nn.Module, given: Any) -> Iterator[tuple[Traced, list[Tensor]]]:
        if given is not None and tensors_of(given):
            try:
                case = _traced(path, module, given, gradients)
                yield case, arguments(case.graph, module, given)
                return
            except Exception as error:  # Any of PyTorch's operators may be in it.
                inside()  # This blames the model, if it fails on its own inputs.
                cause = error if isinstance(error, Untraceable) else f"it raises {explain(error)}"
                notes.append(f"{path or 'The model'} stays with PyTorch, as {cause}")
        for name, child in module.named_children():
            yield from walk(below := f"{path}.{name}".lstrip("."), child, inside().get(below))

    return walk("", model, inputs)


def _traced(path: str, module: nn.Module, inputs: dict[str, Any], gradients: bool) -> Traced:
    if not _is_literal(described(inputs, [])):
        raise Untraceable("an argument is neither a tensor nor a plain value.")
    with holding_gpu():
        settings = settings_read(module, inputs, gradients)
    graph = flatten(module, inputs)
    args, kwargs = as_call(inputs)
    flat = as_function(graph)
    results: list[Any] = []
    sizes = [size[0] for size in graph.sizes.values()]

    def call(*args: Any, **kwargs: Any) -> Any:
        results[:] = [module(*args, **kwargs)]
        return results[0]

    def flatly(*args: Any, **kwargs: Any) -> Any:
        return flat(*arguments(graph, module, kwargs or args), *sizes)

    with holding_gpu():
        try:
            with steady(graph):
                expected = expect(module, args, kwargs, gradients=False)
                observe(module, args, kwargs, False, call)
                complaint = expected.complaint(
                    expected.structure, observe(module, args, kwargs, False, flatly)[1]
                )
                del expected
        except Exception as error:
            complaint = explain(error)
        if complaint:
            raise Untraceable(f"its flat graph does not match it: {complaint}")
        tensors = arguments(graph, module, inputs)
        graph = measured(graph, tensors)
    weights = range(len(tensors) - len(graph.weights), len(tensors))
    first = {id(tensors[at]): at for at in reversed(weights)}
    ties = [(first[id(tensors[at])], at) for at in weights if first[id(tensors[at])] != at]
    ties += [(a, b) for a, b in combinations(range(weights.start), 2) if tensors[a] is tensors[b]]
    parameters = inspect.signature(module.forward).parameters.values()
    defaults = {
        x.name: x.default for x in parameters if _is_literal(x.default) and "0" not in inputs
    }
    guard = {
        "path": path,
        "parameters": [x.name for x in parameters if x.kind == x.POSITIONAL_OR_KEYWORD],
        "defaults": defaults,
        "call": {name: described(x, []) for name, x in (inputs | defaults | inputs).items()},
        "settings": settings,
        "code": fingerprints(module),
        "weights": [each.split(".") for each in graph.weights.values()],
        "ties": ties,
        "sizes": [_where(graph, name) + size[1:] for name, size in graph.sizes.items()],
    }
    return Traced("", graph, guard, _written(results[0], iter(range(len(graph.outputs)))))


def _where(graph: Graph, size: str) -> tuple[int, int]:
    for at, value in enumerate(graph.inputs):
        if size in (names := list(map(repr, value.shape))):
            return at, names.index(size)
    raise Untraceable("a dimension that is marked as dynamic follows from another. Unmark it.")


def _is_literal(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_literal, value))
    return type(value) in (bool, int, float, str, type(None)) and value == value


def _written(result: Any, places: Iterator[int]) -> str:
    kind = type(result)
    maker = f"sys.modules[{kind.__module__!r}].{kind.__qualname__}"
    if isinstance(result, Tensor):
        return f"r{next(places)}"
    if isinstance(result, dict) and _is_literal(list(result)):
        items = ", ".join(f"{key!r}: {_written(each, places)}" for key, each in result.items())
        return f"{{{items}}}" if kind is dict else f"{maker}(**{{{items}}})"
    if kind in (tuple, list) or hasattr(result, "_fields"):
        items = "".join(f"{_written(each, places)}, " for each in result).strip()
        return f"[{items}]" if kind is list else f"{'' if kind is tuple else maker}({items})"
    if _is_literal(result):
        return repr(result)
    raise Untraceable(f"it returns a {kind.__name__}.")


def _cuts(graph: Graph, tensors: list[Tensor], with_model: bool) -> dict[str, Cut]:
    with holding_gpu():
        apart = measured(biases_apart(graph), tensors)
        moved = channels_last(apart, tensors) if tensors[0].is_cuda else apart
        less = apart if (less := sums_first(apart)) is apart else measured(less, tensors)
    cuts = {"fused": cut(apart, teachable)}
    # Only time can tell which is best. So without a GPU the others serve where the first has none.
    if tensors[0].is_cuda or not cuts["fused"].fragments:
        others = {"channels_last": moved, "sums_first": less}
        cuts |= {name: cut(each, teachable) for name, each in others.items() if each is not apart}
        if any(node.op in PRODUCTS for node in graph.nodes):
            cuts["own_products"] = cut(apart, teachable, LIBRARY - PRODUCTS)
        if with_model and work_in(graph) <= _MOST_AS_A_WHOLE:
            cuts["whole"] = cut(graph, lambda _: True, frozenset())
    each_once = {repr(each.graph.nodes): name for name, each in reversed(cuts.items())}
    return {name: each for name, each in cuts.items() if name in each_once.values()}


def _add_costs(found: Survey, case: Traced, device: str, gradients: bool) -> None:
    """Step by step for all fragments, as a turn on the GPU may have to be waited for."""

    @contextlib.contextmanager
    def noted(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            found.notes.append(f"With gradients, {name} stays with PyTorch: {explain(error)[:200]}")
            slopes.pop(name, None)
            known.pop(name, None)

    def add(each: Cut) -> None:
        for name, fragment in each.fragments.items():
            cost: float = sum(x.numel for x in (*fragment.inputs, *fragment.outputs))
            if device == "cuda":
                cost = seconds_of(_called(as_function(fragment), fragment))
            calls = sum(node.op == CALL + name for node in each.graph.nodes)
            found.costs[name] = max(found.costs.get(name, 0), cost * calls)

    known, slopes = found.blueprint.gradients, dict[str, Gradient]()
    fragments = {name: x for each in case.cuts.values() for name, x in each.fragments.items()}
    for name in [name for name in fragments if gradients and name not in known]:
        with noted(name):
            if gradient := gradient_of(fragments[name]):
                slopes[name] = gradient
    with holding_gpu():
        for each in case.cuts.values():
            add(each)
        for name, x in list(slopes.items()):
            with noted(name):
                slopes[name] = replace(x, graph=measured(x.graph, drawn(x.graph, device)))
    for name, x in list(slopes.items()):
        with noted(name):
            known[name] = x, cut(x.graph, teachable)
    with holding_gpu(bool(slopes)):
        for name in list(slopes):
            with noted(name):
                add(known[name][1])


def time_fragments(
    subject: Subject, gpu: int, fragments: Mapping[str, tuple[Graph, str]], compiles: bool
) -> dict[str, dict[str, float]]:
    """Each with the teacher's kernel. The Scorer would hold the GPU while PyTorch compiles, and
    believes no time on a busy host, as a submission could forge one."""
    from rl.scoring.gpu.stopwatch import Stopwatch
    from rl.scoring.verifier.baseline import time_on_gpu

    torch.cuda.set_device(gpu)
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = subject.tf32
    stopwatch, found = Stopwatch(), {}
    for name, (fragment, code) in fragments.items():
        signal.alarm(_SECONDS_PER_FRAGMENT)  # A kernel that hangs would keep the GPU from all.
        eager, sizes = as_function(fragment), [size[0] for size in fragment.sizes.values()]
        with tempfile.TemporaryDirectory(prefix="kernelsmith-") as scratch:
            (file := Path(scratch, f"{name}.py")).write_text(code, "utf-8")  # Triton reads it.
            kernel = import_function("optimize", f"{file}:ModelNew", ())()
            ways = {"eager": eager}
            # The compiler cannot stand in there, as it undoes channels-last in three dimensions.
            tensors = *fragment.inputs, *fragment.outputs
            if compiles and not any(x.order[4:] == (1,) for x in tensors):
                ways = {"compiled": torch.compile(eager, dynamic=False), **ways}
            with holding_gpu(), contextlib.suppress(torch._dynamo.exc.TorchDynamoException):
                given = drawn(fragment, "cuda")
                calls = {way: functools.partial(x, *given, *sizes) for way, x in ways.items()}
                calls["candidate"] = functools.partial(kernel, *given)
                found[name] = {x: time_on_gpu(calls[x], stopwatch, 9).seconds for x in calls}
                del given, calls
        torch._dynamo.reset()
    signal.alarm(0)
    return found


def _called(function: Callable[..., Any], fragment: Graph) -> Callable[[], Any]:
    sizes = [size[0] for size in fragment.sizes.values()]
    return functools.partial(function, *drawn(fragment, "cuda"), *sizes)
