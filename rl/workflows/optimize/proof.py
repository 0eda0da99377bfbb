"""Puts a subject together in each way, verifies and times the whole, and writes the best."""

import contextlib
import functools
import inspect
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from rl.errors import RunError
from rl.graphs.cutting import sizes_to_try
from rl.graphs.flatten import as_call, tensors_of
from rl.graphs.graph import Graph
from rl.graphs.package.checking import copied, expect, observe, state_kept
from rl.graphs.package.guard import STANDS_IN, own_class
from rl.graphs.package.library import laid_out
from rl.graphs.package.writing import Traced, Way, import_package, write_package
from rl.scoring.candidate import interpreter_maths
from rl.tasks.plugins import explain
from rl.workflows.optimize.apart import apart
from rl.workflows.optimize.subjects import Subject, inputs_inside, modes_of, self_contained
from rl.workflows.optimize.survey import Survey, seconds_of, steady

# CUDA graphs would return the same memory from every call, which a caller does not expect.
BASELINES = {
    None: "eager",
    "default": "torch.compile",
    "max-autotune-no-cudagraphs": "max-autotune",
}
SECONDS_PER_CASE = 900.0  # Max-autotune takes minutes.
_INTERPRETING = """

import triton.runtime.interpreter as interpreter


def _patch_tensor(tensor, scope, patch=interpreter._patch_lang_tensor):
    patch(tensor, scope)
    # NumPy no longer turns an array of one element into an int.
    scope.set_attr(tensor, "__index__", lambda each: int(each.handle.data.item()))


if interpreter.triton.knobs.runtime.interpret:
    interpreter._patch_lang_tensor = _patch_tensor
    add_bfloat16(interpreter.interpreter_builder)
    for change in libdevice_functions():
        setattr(*change)
"""


class Trial(NamedTuple):
    case: str
    path: str
    gradients: bool
    cut: str | None
    """None: the module's own code."""
    mode: str | None
    seconds: float | None = None
    complaint: str | None = None


def put_together(
    subject: Subject,
    found: Survey,
    kernels: Mapping[str, str],
    folder: Path,
    max_autotune: bool,
    trusted: bool,
) -> tuple[list[Trial], list[str]]:
    """Returns every way that was tried, and the kernels in the package.

    Kernels that are not `trusted`, as the teacher's are, run in the sandbox alone.
    """
    blueprint = found.blueprint
    if on_cpu := blueprint.device == "cpu":
        blueprint.interpreter = inspect.getsource(interpreter_maths) + _INTERPRETING
    limit = None if trusted else SECONDS_PER_CASE * len(blueprint.cases)
    given = subject if trusted else apart(self_contained, subject), found, kernels, max_autotune
    try:
        trials = [Trial(*x) for x in apart(prove, *given, interpret=on_cpu, confined=limit)]
        for case in blueprint.cases:
            for gradients in (False, True):
                own = [x for x in trials if (x.case, x.gradients) == (case.name, gradients)]
                case.ways[gradients] = _best(own, case, kernels)
    except TypeError:
        raise RunError("the model's process gave an answer that makes no sense.") from None
    return trials, write_package(folder, blueprint, kernels)


def prove(
    subject: Subject, found: Survey, kernels: Mapping[str, str], max_autotune: bool
) -> list[Trial]:
    blueprint, trials = found.blueprint, []
    timed = blueprint.device != "cpu"
    modes = list(BASELINES)[: 2 + max_autotune] if timed else [None]
    for case in blueprint.cases:
        worth = [
            name
            for name, cut in case.cuts.items()
            if cut.fragments.keys() & kernels or name == "channels_last"
        ]
        ways: list[Way] = [(name, mode) for name in worth for mode in modes[:2]]
        case.ways[False] = [*ways, *((None, mode) for mode in modes)]
    with tempfile.TemporaryDirectory(prefix="kernelsmith-") as scratch:
        write_package(Path(scratch, "all"), blueprint, kernels)
        package = import_package(Path(scratch, "all"))
        offered = [each.ways[False] for each in package.forward.CASES]
        for model, inputs, places in _calls(subject, found):
            for at in places:
                case, path = blueprint.cases[at], blueprint.cases[at].guard["path"]
                given = inputs_inside(model, inputs)[path] if path else inputs
                ways = dict(zip(case.ways[False], offered[at], strict=True))  # type: ignore[assignment]
                for gradients in (False,) if blueprint.problem else (False, True):
                    tried = list(_try(package, at, case, ways, model, given, gradients))
                    case.ways[gradients] = _best(tried, case, kernels)
                    trials += tried
        write_package(Path(scratch, "best"), blueprint, kernels)
        _confirm(subject, found, import_package(Path(scratch, "best")))
    return trials


def _calls(
    subject: Subject, found: Survey
) -> Iterator[tuple[nn.Module, dict[str, Any], list[int]]]:
    for example, (model, inputs) in enumerate(subject.examples()):
        for mode in modes_of(model):
            origins = enumerate(found.origins.values())
            if places := [at for at, origin in origins if origin == (example, mode)]:
                yield model, inputs, places


def _try(
    package: ModuleType,
    place: int,
    case: Traced,
    ways: Any,
    model: nn.Module,
    inputs: dict[str, Any],
    gradients: bool,
) -> Iterator[Trial]:
    module = model.get_submodule(case.guard["path"])
    calls = [as_call(_resized(case.graph, inputs, sizes)) for sizes in sizes_to_try(case.graph)]
    try:
        with steady(case.graph):
            expected = [expect(module, *call, gradients) for call in calls]
    except Exception as error:
        yield Trial(
            case.name, case.guard["path"], gradients, None, None, None, explain(error)[:300]
        )
        return
    for (name, mode), way in ways.items():
        trial = Trial(case.name, case.guard["path"], gradients, name, mode)
        for at, each in enumerate(package.forward.CASES):
            each.ways = dict.fromkeys((False, True), [way] if at == place else [])
        try:
            with _applied(package, model) if name or mode else contextlib.nullcontext():
                with steady(case.graph), warnings.catch_warnings():
                    warnings.filterwarnings("error", STANDS_IN)
                    pairs = zip(expected, calls, strict=True)
                    complaints = [
                        x.complaint(*observe(module, *call, gradients)) for x, call in pairs
                    ]
                trial = trial._replace(complaint=next(filter(None, complaints), None))
                if package.operators.DEVICE != "cpu" and not trial.complaint:
                    step = _step(module, calls[0], gradients, None if name else mode)
                    with state_kept(module):
                        trial = trial._replace(seconds=seconds_of(step))
        except Exception as error:
            trial = trial._replace(complaint=explain(error)[:300])
        if mode:
            way.compiled.clear()
            torch._dynamo.reset()
        yield trial


def _step(
    module: nn.Module, call: Any, gradients: bool, baseline: str | None
) -> Callable[[], None]:
    args, kwargs = copied(call, gradients)
    leaves = [x for x in (*tensors_of((args, kwargs)), *module.parameters()) if x.requires_grad]
    run: Callable[..., Any] = module
    if baseline:  # Without the guard, which is our cost.
        run = functools.partial(
            torch.compile(own_class(module).forward, mode=baseline, dynamic=False), module
        )

    @torch.set_grad_enabled(gradients)
    def step() -> None:
        results = run(*args, **kwargs)
        if ends := [x for x in (tensors_of(results) if gradients else ()) if x.requires_grad]:
            torch.autograd.grad(ends, leaves, [x.detach() for x in ends], allow_unused=True)

    return step


def _best(trials: list[Trial], case: Traced, kernels: Mapping[str, str]) -> list[Way]:
    """The fastest way, and after it the fastest with kernels if that is another."""
    right = [x for x in trials if not x.complaint and x.cut in (None, *case.cuts)]
    right = sorted((x for x in right if x.mode in BASELINES), key=lambda x: x.seconds or 0)
    with_kernels = [x for x in right if x.cut and case.cuts[x.cut].fragments.keys() & kernels]
    return list(dict.fromkeys((x.cut, x.mode) for x in (*right[:1], *with_kernels[:1])))


def _confirm(subject: Subject, found: Survey, package: ModuleType) -> None:
    """The written files, in the whole model."""
    for model, inputs, places in _calls(subject, found):
        graphs = [found.blueprint.cases[at].graph for at in places]
        everything = Graph((), tuple(node for graph in graphs for node in graph.nodes), ())
        with steady(everything):
            expected = expect(model, *as_call(inputs), gradients=False)
            with _applied(package, model):
                complaint = expected.complaint(*observe(model, *as_call(inputs), gradients=False))
        if complaint:
            raise RunError(f"the package for {subject.name} is wrong as a whole: {complaint}.")


@contextlib.contextmanager
def _applied(package: ModuleType, model: nn.Module) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", STANDS_IN)
            package.apply(model)
        yield
    finally:
        package.remove(model)


def _resized(graph: Graph, inputs: dict[str, Any], sizes: dict[str, int]) -> dict[str, Any]:
    values = iter(graph.inputs)

    def resize(x: Tensor) -> Tensor:
        value = next(values)
        shape, strides = eval(repr((value.shape, value.strides)), dict(sizes))
        for dim, size in enumerate(shape):
            if size != x.shape[dim]:
                x = x.index_select(dim, torch.arange(size, device=x.device) % x.shape[dim])
        return laid_out(x.detach(), (shape, strides, x.dtype))

    return tree_map_only(Tensor, resize, inputs)
