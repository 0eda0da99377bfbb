"""Puts a subject together in each way, verifies and times the whole, and writes the best."""

import contextlib
import functools
import inspect
import itertools
import statistics
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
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
from rl.scoring.gpu.trace import Trace
from rl.scoring.gpu.turns import holding_gpu, load_libraries
from rl.tasks.plugins import explain
from rl.workflows.optimize.machine import Machine
from rl.workflows.optimize.subjects import Subject, inputs_inside, modes_of, self_contained
from rl.workflows.optimize.survey import Survey, seconds_of, steady

NOISE = 1.03
SECONDS_PER_CASE = 900.0  # Max-autotune takes minutes.
_ROUNDS, _CONTENDS, _NAME_LENGTH = 5, 1.2, 100
_trace = functools.cache(Trace)  # A process can have one.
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
    launches: dict[str, float] | None = None
    """The seconds that one call spends in each of the GPU's kernels."""

    @property
    def baseline(self) -> str:
        """The name of its mode."""
        return next(name for name, mode in COMPILE_MODES.items() if mode == self.mode)


_TRIALS = TypeAdapter(list[Trial])
Part = tuple[int, bool]  # The place of a case, and whether with gradients.


def trials_of(
    subject: Subject,
    found: Survey,
    kernels: Mapping[str, str],
    baselines: Sequence[str],
    trusted: bool,
    machine: Machine,
) -> list[Trial]:
    """Kernels that are not `trusted`, as the teacher's are, run in the sandbox alone."""
    blueprint, parts = found.blueprint, parts_of(found)
    if on_cpu := blueprint.device == "cpu":
        blueprint.interpreter = inspect.getsource(interpreter_maths) + _INTERPRETING
    if trusted and (among := min(found.room, len(parts))) > 1:
        run = functools.partial(machine.run, prove, subject, found, kernels, baselines, among=among)
        try:
            with ThreadPoolExecutor(among) as threads:
                trials = [x for each in threads.map(run, parts) for x in each]
        except RunError as error:  # As for lack of memory.
            found.notes.append(f"The proof was made again in one process, as {error}")
        else:
            machine.run(confirm, subject, found, kernels, trials)
            return trials
    limit = None if trusted else SECONDS_PER_CASE * len(blueprint.cases)
    given = subject if trusted else machine.run(self_contained, subject), found, kernels, baselines
    answer = machine.run(prove, *given, interpret=on_cpu, confined=limit)
    try:
        trials = _TRIALS.validate_python(answer)
    except ValidationError:
        raise RunError("the model's process gave an answer that makes no sense.") from None
    return [each for each in trials if each.mode in COMPILE_MODES.values()]


def parts_of(found: Survey) -> list[Part]:
    gradients = (False,) if found.blueprint.problem else (False, True)
    return list(itertools.product(range(len(found.blueprint.cases)), gradients))


def compile_ahead(subject: Subject, found: Survey, part: Part, baseline: str) -> None:
    """Into PyTorch's caches. A baseline need not wait for the Scorer, and may take minutes."""
    for model, inputs, places in _calls(subject, found):
        if part[0] in places:
            module, given = _entry(found.blueprint.cases[part[0]], model, inputs)
            call = copied(as_call(given), part[1])
            with holding_gpu(), state_kept(module, part[1]):
                step_of(module, call, part[1], COMPILE_MODES[baseline])()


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
    subject: Subject,
    found: Survey,
    kernels: Mapping[str, str],
    baselines: Sequence[str],
    part: Part | None = None,
) -> list[Trial]:
    """Who asks for a `part` must `confirm` the trials of all."""
    blueprint, parts, trials = found.blueprint, [part] if part else parts_of(found), []
    modes = [COMPILE_MODES[name] for name in baselines] if blueprint.device != "cpu" else [None]
    for case in blueprint.cases:
        ours: list[Way] = [(name, mode) for name in case.cuts_with(kernels) for mode in modes[:2]]
        case.ways[False] = [*ours, *((None, mode) for mode in modes)]
    with tempfile.TemporaryDirectory(prefix="kernelsmith-") as scratch:
        write_package(Path(scratch, "all"), blueprint, kernels)
        package = import_package(Path(scratch, "all"))
        offered = [each.ways[False] for each in package.forward.CASES]
        for model, inputs, places in _calls(subject, found):
            for at, gradients in [each for each in parts if each[0] in places]:
                case, timed = blueprint.cases[at], blueprint.device != "cpu"
                ways = {
                    key: functools.partial(_in_use, package, model, at, way)
                    for key, way in zip(case.ways[False], offered[at], strict=True)
                }
                with holding_gpu():
                    trials += _try(case, ways, *_entry(case, model, inputs), gradients, timed)
                torch._dynamo.reset()
    if not part:
        confirm(subject, found, kernels, trials)
    return trials


def confirm(
    subject: Subject, found: Survey, kernels: Mapping[str, str], trials: Sequence[Trial]
) -> None:
    """The written files, in the whole model."""
    with tempfile.TemporaryDirectory(prefix="kernelsmith-") as scratch:
        write_best(Path(scratch), found, kernels, trials)
        package = import_package(Path(scratch))
        for model, inputs, places in _calls(subject, found):
            nodes = [node for at in places for node in found.blueprint.cases[at].graph.nodes]
            with holding_gpu(), steady(Graph((), tuple(nodes), ())):
                expected = expect(model, *as_call(inputs), gradients=False)
                with _applied(package, model):
                    complaint = expected.complaint(*observe(model, *as_call(inputs), False))
                del expected
            if complaint:
                raise RunError(f"the package for {subject.name} is wrong as a whole: {complaint}.")


def launches_of(step: Callable[[], None]) -> dict[str, float] | None:
    """The costliest first. None where another profiler is at work."""
    seconds: dict[str, float] = {}
    with contextlib.suppress(OSError, RuntimeError):
        torch.cuda.synchronize()
        (trace := _trace()).start()
        try:
            step()
            for each in trace.drain():
                name = each.name[:_NAME_LENGTH] or "copies and fills"
                seconds[name] = seconds.get(name, 0) + (each.end - each.start) / 1e9
        finally:
            trace.stop()
    return dict(sorted(seconds.items(), key=lambda each: -each[1])) or None


def _entry(case: Traced, model: nn.Module, inputs: Any) -> tuple[nn.Module, dict[str, Any]]:
    path = case.guard["path"]
    return model.get_submodule(path), inputs_inside(model, inputs)[path] if path else inputs


def _calls(
    subject: Subject, found: Survey
) -> Iterator[tuple[nn.Module, dict[str, Any], list[int]]]:
    for example, (model, inputs) in enumerate(subject.examples()):
        load_libraries(model)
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
    steps: dict[Way, Callable[[], None]] = {}
    timed_call = copied(calls[0], gradients)

    def measure(way: Way, how: Callable[..., Any]) -> Any:
        # A baseline has no guard, which is our cost.
        with ways[way]() if way[0] else contextlib.nullcontext(), state_kept(module, gradients):
            return how(steps[way])

    for way, in_use in ways.items():
        try:
            with in_use(), steady(case.graph):
                pairs = zip(expected, calls, strict=True)
                found = [x.complaint(*observe(module, *call, gradients)) for x, call in pairs]
            complaints[way] = next(filter(None, found), None)
            if timed and not complaints[way]:
                steps[way] = step_of(module, timed_call, gradients, None if way[0] else way[1])
                measure(way, lambda step: step())
        except Exception as error:
            complaints[way] = explain(error)[:300]
            steps.pop(way, None)
    del expected
    times = in_rounds({way: functools.partial(measure, way, seconds_of) for way in steps})
    launches = {way: measure(way, launches_of) for way in steps if torch.cuda.is_initialized()}
    return [trial(*way, times.get(way), complaints[way], launches.get(way)) for way in ways]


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
