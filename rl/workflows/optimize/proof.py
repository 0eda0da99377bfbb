"""Puts a subject together in each way, verifies and times the whole, and writes the best."""

import contextlib
import functools
import inspect
import statistics
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from rl.config.scoring import COMPILE_MODES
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
from rl.workflows.optimize.machine import Machine
from rl.workflows.optimize.subjects import Subject, inputs_inside, modes_of, self_contained
from rl.workflows.optimize.survey import Survey, seconds_of, steady
from rl.workflows.optimize.turns import holding_gpu

NOISE = 1.03
SECONDS_PER_CASE = 900.0  # Max-autotune takes minutes.
_ROUNDS, _CONTENDS = 5, 1.2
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

    @property
    def baseline(self) -> str:
        """The name of its mode."""
        return next(name for name, mode in COMPILE_MODES.items() if mode == self.mode)


_TRIALS = TypeAdapter(list[Trial])


def trials_of(
    subject: Subject,
    found: Survey,
    kernels: Mapping[str, str],
    baselines: Sequence[str],
    trusted: bool,
    machine: Machine | None = None,
) -> list[Trial]:
    """Kernels that are not `trusted`, as the teacher's are, run in the sandbox alone."""
    blueprint, run = found.blueprint, (machine or Machine()).run
    if on_cpu := blueprint.device == "cpu":
        blueprint.interpreter = inspect.getsource(interpreter_maths) + _INTERPRETING
    limit = None if trusted else SECONDS_PER_CASE * len(blueprint.cases)
    given = subject if trusted else run(self_contained, subject), found, kernels, baselines
    answer = run(prove, *given, interpret=on_cpu, confined=limit)
    try:
        trials = _TRIALS.validate_python(answer)
    except ValidationError:
        raise RunError("the model's process gave an answer that makes no sense.") from None
    return [each for each in trials if each.mode in COMPILE_MODES.values()]


def write_best(
    folder: Path, found: Survey, kernels: Mapping[str, str], trials: Sequence[Trial]
) -> list[str]:
    """Returns the kernels in the package."""
    for case in found.blueprint.cases:
        for gradients in (False, True):
            own = [x for x in trials if (x.case, x.gradients) == (case.name, gradients)]
            case.ways[gradients] = _best(own, case, kernels)
    return write_package(folder, found.blueprint, kernels)


def fastest(trials: Sequence[Trial]) -> Trial | None:
    """Ours only where it beats all of PyTorch's by more than the noise."""
    right = [x for x in trials if not x.complaint]
    return min(right, key=lambda x: (x.seconds or 0) * (NOISE if x.cut else 1), default=None)


def prove(
    subject: Subject, found: Survey, kernels: Mapping[str, str], baselines: Sequence[str]
) -> list[Trial]:
    blueprint, trials = found.blueprint, []
    modes = [COMPILE_MODES[name] for name in baselines] if blueprint.device != "cpu" else [None]
    for case in blueprint.cases:
        worth = [
            name
            for name, cut in case.cuts.items()
            if cut.fragments.keys() & kernels or name == "channels_last"
        ]
        ours: list[Way] = [(name, mode) for name in worth for mode in modes[:2]]
        case.ways[False] = [*ours, *((None, mode) for mode in modes)]
    with tempfile.TemporaryDirectory(prefix="kernelsmith-") as scratch:
        write_package(Path(scratch, "all"), blueprint, kernels)
        package = import_package(Path(scratch, "all"))
        offered = [each.ways[False] for each in package.forward.CASES]
        for model, inputs, places in _calls(subject, found):
            observe(model, *as_call(inputs), False)  # Libraries load before the GPU is taken.
            for at in places:
                case, path = blueprint.cases[at], blueprint.cases[at].guard["path"]
                given = inputs_inside(model, inputs)[path] if path else inputs
                ways = {
                    key: functools.partial(_in_use, package, model, at, way)
                    for key, way in zip(case.ways[False], offered[at], strict=True)
                }
                for gradients in (False,) if blueprint.problem else (False, True):
                    with holding_gpu():
                        module, timed = model.get_submodule(path), blueprint.device != "cpu"
                        trials += _try(case, ways, module, given, gradients, timed)
                    torch._dynamo.reset()
        write_best(Path(scratch, "best"), found, kernels, trials)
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
    case: Traced,
    ways: Mapping[Way, Callable[[], Any]],
    module: nn.Module,
    inputs: dict[str, Any],
    gradients: bool,
    timed: bool,
) -> list[Trial]:
    calls = [as_call(_resized(case.graph, inputs, sizes)) for sizes in sizes_to_try(case.graph)]
    trial = functools.partial(Trial, case.name, case.guard["path"], gradients)
    try:
        with steady(case.graph):
            expected = [expect(module, *call, gradients) for call in calls]
    except Exception as error:
        return [trial(None, None, None, explain(error)[:300])]
    complaints: dict[Way, str | None] = {}
    timers = {}
    timed_call = copied(calls[0], gradients)

    def seconds(way: Way, step: Callable[[], None]) -> float:
        # A baseline has no guard, which is our cost.
        with ways[way]() if way[0] else contextlib.nullcontext(), state_kept(module):
            return seconds_of(step)

    for way, in_use in ways.items():
        try:
            with in_use(), steady(case.graph):
                pairs = zip(expected, calls, strict=True)
                found = [x.complaint(*observe(module, *call, gradients)) for x, call in pairs]
            complaints[way] = next(filter(None, found), None)
            if timed and not complaints[way]:
                step = step_of(module, timed_call, gradients, None if way[0] else way[1])
                with in_use() if way[0] else contextlib.nullcontext(), state_kept(module):
                    step()
                timers[way] = functools.partial(seconds, way, step)
        except Exception as error:
            complaints[way] = explain(error)[:300]
    times = in_rounds(timers)
    return [trial(*way, times.get(way), complaints[way]) for way in ways]


def in_rounds(timers: Mapping[Any, Callable[[], float]]) -> dict[Any, float]:
    """Those near the best take turns, so that a GPU that warms up favours none of them."""
    times = {key: [timer()] for key, timer in timers.items()}
    for _ in range(_ROUNDS - 1):
        for key, timer in timers.items():
            if len(times[key]) < 2 or min(times[key]) < _CONTENDS * min(map(min, times.values())):
                times[key].append(timer())
    return {key: statistics.median_low(each) for key, each in times.items()}


def step_of(
    module: nn.Module, call: Any, gradients: bool, baseline: str | None
) -> Callable[[], None]:
    args, kwargs = call
    leaves = [x for x in (*tensors_of((args, kwargs)), *module.parameters()) if x.requires_grad]
    run: Callable[..., Any] = module
    if baseline:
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
    known = [x for x in trials if x.cut in (None, *case.cuts)]
    with_kernels = [x for x in known if x.cut and case.cuts[x.cut].fragments.keys() & kernels]
    return list(dict.fromkeys((x.cut, x.mode) for x in map(fastest, (known, with_kernels)) if x))


def _confirm(subject: Subject, found: Survey, package: ModuleType) -> None:
    """The written files, in the whole model."""
    for model, inputs, places in _calls(subject, found):
        graphs = [found.blueprint.cases[at].graph for at in places]
        everything = Graph((), tuple(node for graph in graphs for node in graph.nodes), ())
        with holding_gpu(), steady(everything):
            expected = expect(model, *as_call(inputs), gradients=False)
            with _applied(package, model):
                complaint = expected.complaint(*observe(model, *as_call(inputs), gradients=False))
            del expected
        if complaint:
            raise RunError(f"the package for {subject.name} is wrong as a whole: {complaint}.")


@contextlib.contextmanager
def _in_use(package: ModuleType, model: nn.Module, place: int, way: Any) -> Iterator[None]:
    for at, each in enumerate(package.forward.CASES):
        each.ways = dict.fromkeys((False, True), [way] if at == place else [])
    with _applied(package, model), warnings.catch_warnings():
        warnings.filterwarnings("error", STANDS_IN)
        yield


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
