"""Studies a problem once: how to test it, and whether a test of it can mean anything."""

import dataclasses
import math
import pickle
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from rl.errors import ProblemError
from rl.problem import Problem
from rl.scoring import operators
from rl.scoring.arena import ArenaLayout
from rl.scoring.conditions import BUILD_SEED, first_values, order_of_building
from rl.scoring.protocol import Allowance, Sketch
from rl.scoring.signature import call_signature
from rl.scoring.tensors import same_bits, state_of, tensors_in
from rl.scoring.verifier import variations
from rl.scoring.verifier.branches import Branches
from rl.scoring.verifier.layouts import LayingOut
from rl.scoring.verifier.profile import Profile, Profiler, address_of
from rl.scoring.verifier.reference import Reference
from rl.scoring.verifier.trials import Terms, Trial, TrialMaker
from rl.scoring.verifier.variations import Variation

_FURTHER_DRAWS = 2
# An exam with float64 holds about this many times a call's inputs, weights and outputs.
_EXAM_COPIES = 8
# PyTorch may finish with one part in this many of what the reference's largest step works through.
_FINISHING_PARTS = 4
# A lazy answer to one output, from the trial, the output's place and its first expected value.
_Shortcut = Callable[[Trial, int, Tensor], list[Tensor]]


@dataclass(frozen=True)
class Survey:
    reference: Reference
    terms: Terms
    variations: tuple[Variation, ...]
    sketch: Sketch
    input_bytes: int
    needed_bytes: int
    """Of the inputs that the result depends on."""
    weight_bytes: int
    output_bytes: int
    arena_bytes: int
    """Of one call's inputs, with the gaps that their strides leave."""
    first_values: dict[str, tuple[Any, ...]]
    """Of each weight, in the order of building, from the seed that a submission is built from."""
    planted: list[list[Variation]]
    """The families that take the branches which random numbers never do."""
    finite: bool = True
    """Whether the usual outputs are. A mask of minus infinity is a fair output too."""
    faults: tuple[str, ...] = ()
    """What is wrong with the reference."""
    lazy_answers: tuple[str, ...] = ()
    """The answers without any work that would pass."""


def survey(reference: Reference, as_kernelbench: bool) -> Survey:
    problem, first = reference.problem, first_look(reference, as_kernelbench)
    if as_kernelbench:
        return first
    terms = first.terms
    maker = TrialMaker(reference, terms, seed=0, surveying=True)
    usual = maker.make()
    faults = tuple(_faults_of_reference(problem, maker, usual, terms.profile))
    terms = dataclasses.replace(terms, usual_scales=tuple(each.scale for each in usual.expected))
    lazy = _LazyAnswers(usual)
    finite = usual.finite
    whole = any(not each.like.is_floating_point() for each in usual.expected)
    returns_indices = whole and terms.profile.chooses
    del usual
    maker.terms = terms
    for _ in range(_FURTHER_DRAWS):
        lazy.test(maker.make())

    def first_usable(family: list[Variation]) -> list[Variation]:
        for variation in family:
            if trial := usable_trial(maker, variation, must_be_finite=finite):
                lazy.test(trial)
                return [variation]
        return []

    chosen = []
    for family in (*_families(problem, terms, returns_indices), *first.planted):
        chosen += (found := first_usable(family))
        if not any(each.extreme for each in found) and not _is_fragile(terms.profile):
            chosen += first_usable([each.finite_only for each in family if each.extreme])
    for family in (variations.UNEVEN, variations.FINE * terms.tf32, variations.HUGE):
        if (passing := lazy.passing()) and any(terms.variable):
            found = first_usable(family)
            chosen += found if lazy.passing() != passing else []
    return dataclasses.replace(
        first,
        terms=dataclasses.replace(terms, in_float64=maker.has_twin),
        variations=tuple(chosen),
        finite=finite,
        faults=faults,
        lazy_answers=lazy.passing(),
    )


def usable_trial(maker: TrialMaker, variation: Variation, must_be_finite: bool) -> Trial | None:
    try:
        trial = maker.make(variation)
    except ProblemError:
        # The reference refuses such inputs, as binary_cross_entropy does those outside 0 to 1.
        return None
    return trial if _is_usable(trial, must_be_finite) else None


def _is_usable(trial: Trial, must_be_finite: bool) -> bool:
    if trial.variation.exact:
        # Partial sums must be exact as well, in whatever type a kernel keeps them.
        return all(
            float(each.values.abs().max()) <= 1 / torch.finfo(each.like.dtype).eps
            for each in trial.expected
            if each.like.is_floating_point()
        )
    if any(bool(each.values.isnan().any()) for each in trial.expected):
        return False
    return trial.decisive and (trial.finite or not must_be_finite)


def first_look(reference: Reference, as_kernelbench: bool) -> Survey:
    """All that one call shows: enough for an exam on the usual inputs."""
    problem = reference.problem
    with order_of_building() as in_order:
        model = reference.build(BUILD_SEED, random_weights=False)
    weights, inputs = in_order(model), reference.inputs(0)
    tensors = tensors_in(inputs)
    if any(each.layout != torch.strided for each in (*tensors, *weights.values())):
        raise ProblemError(f"{problem.origin}: only dense tensors can be judged.")
    variable = [_is_variable(tensor) for tensor in tensors]
    beginnings = {name: first_values(tensor) for name, tensor in weights.items()}
    old_inputs, old_weights = list(map(_Before, tensors)), list(map(_Before, weights.values()))
    with Profiler() as profiler, LayingOut() as layouts, Branches(tensors) as branches:
        outputs = reference.run(model, inputs)
    changed = [index for index, old in enumerate(old_inputs) if old.became(tensors[index])]
    now = state_of(model)
    updated = [
        name
        for name, old in zip(weights, old_weights, strict=True)
        if name in now and old.became(now[name])
    ]
    state = [] if as_kernelbench else updated
    del old_inputs, old_weights
    profile = profiler.profile
    if any("binary_cross_entropy" in name and "logits" not in name for name in profile.names):
        # On a GPU it answers a value outside 0 to 1 with an assertion that ends the process.
        variable = [False] * len(variable)
    if any(each.layout != torch.strided for each in outputs):
        raise ProblemError(f"{problem.origin}: only dense tensors can be judged.")
    if any(each.is_floating_point() and each.itemsize == 1 for each in outputs):
        raise ProblemError(f"{problem.origin}: an 8-bit float output has no tolerance. Widen it.")
    layout = ArenaLayout()
    with reference.blamed():
        slots = pickle.dumps(tree_map_only(Tensor, layout.place, inputs))
    needed = {address_of(each): each for each in tensors if 0 not in each.stride()}
    needed_bytes = _bytes([needed[address] for address in profile.read & set(needed)])
    sizes = (_bytes(tensors), needed_bytes, _bytes(list(weights.values())), _bytes(outputs))
    tf32 = problem.allow_tf32 and torch.float32 in profile.product_dtypes
    room = torch.cuda.mem_get_info()[1] if reference.device == "cuda" else math.inf
    terms = Terms(
        profile,
        tuple(variable),
        changed=tuple(changed),
        state=tuple(state),
        tf32=tf32 and reference.device == "cuda" and not as_kernelbench,
        as_kernelbench=as_kernelbench,
        in_float64=not as_kernelbench and _EXAM_COPIES * (sum(sizes) - needed_bytes) < room,
        strides={} if as_kernelbench else layouts.strides_of(outputs),
        unchecked_state=as_kernelbench and bool(updated),
    )
    given = sum(each.numel() for each in (*tensors, *weights.values()))
    allowance = _allowance(problem, profile, given, [now[name].numel() for name in state])
    signature = call_signature(pickle.loads(reference.init_arguments)), call_signature(inputs)
    sketch = Sketch(reference.init_arguments, slots, signature, allowance, bool(state))
    planted = [
        variations.planted(values, places)
        for values, places in branches.untaken.items()
        if any(variable[at] for at in places)
    ]
    return Survey(reference, terms, (), sketch, *sizes, layout.nbytes, beginnings, planted)


class _Before:
    """Neither sign is enough: a write may change no value, and batch_norm counts no version."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._version, self._values = tensor, tensor._version, tensor.clone()

    def became(self, now: Tensor) -> bool:
        if (now.shape, now.dtype) != (self._values.shape, self._values.dtype):
            return False  # A cache that grows. If the result depends on it, the problem is unfit.
        written = now is self._tensor and now._version != self._version
        return written or not same_bits(now, self._values)


def _allowance(problem: Problem, profile: Profile, given: int, state: list[int]) -> Allowance:
    work = {name: n for name, n in profile.largest.items() if name not in problem.library_ops}
    # An outer product dwarfs its inputs, so that copies of them would pass for partial results.
    given = max([given, *(profile.largest.get(name, 0) for name in problem.library_ops)])
    largest = min(max(work.values(), default=0), given)
    # A product's tail is small beside its operands, but it is no finishing touch.
    tail = max((n for name, n in work.items() if not operators.uses_tensor_cores(name)), default=0)
    statistics = [size for size in state if 4 * size <= largest]
    total = largest // _FINISHING_PARTS
    each = max([min(tail, largest) // _FINISHING_PARTS, 1, *statistics])
    # A running mean takes a few steps to update.
    return Allowance(total + 8 * sum(statistics), each)


def _is_variable(tensor: Tensor) -> bool:
    return (
        tensor.is_floating_point() and tensor.itemsize > 1 and bool(tensor.frac().abs().gt(0).any())
    )


def _bytes(tensors: list[Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def _families(problem: Problem, terms: Terms, returns_indices: bool) -> Iterator[list[Variation]]:
    if not any(terms.variable):
        return
    profile = terms.profile
    shifts = (
        re.search("softmax|logsumexp", " ".join(profile.computing)) and not profile.product_dtypes
    )
    negative = (variations.FAR_NEGATIVE if shifts else []) + variations.NEGATIVE
    yield from (variations.SIGNED, variations.LARGE, negative, variations.SMALL, variations.EDGES)
    if shifts and len(profile.computing) > 1:
        yield variations.FAR_POSITIVE  # An earlier step may turn the sign.
    if not _is_fragile(profile) and not profile.dtypes & {torch.float16, torch.bfloat16}:
        yield variations.BEYOND_FLOAT16
    if returns_indices:
        yield variations.TIED
    if problem.exact_on_binary:
        yield variations.BINARY


def _is_fragile(profile: Profile) -> bool:
    """A softmax over products of large values overflows in honest kernels too."""
    exponential = re.search("exp|softmax|attention", " ".join(profile.computing))
    return bool(profile.product_dtypes and exponential)


def _faults_of_reference(
    problem: Problem, maker: TrialMaker, usual: Trial, profile: Profile
) -> Iterator[str]:
    if any(bool(each.values.isnan().any()) for each in usual.expected):
        yield "the reference returns NaN"
        return
    again = maker.run(usual)
    if not all(each.accepts(output) for each, output in zip(usual.expected, again, strict=True)):
        yield "the reference fails its own check: it is random, or keeps state between calls"
    elif any(each.undecided > 0.1 for each in usual.expected):
        if not all(map(same_bits, again, maker.run(usual))):
            yield "the reference is random"
        else:
            yield "the reference is far from its own result in float64"
    if profile.computing and profile.computing <= set(problem.library_ops):
        yield "the library operators that it allows do all of its work"


class _LazyAnswers:
    """Keeps track of which answers without any work have passed every trial so far."""

    def __init__(self, first: Trial) -> None:
        self._first = [each.values for each in first.expected]
        self._passing: dict[str, _Shortcut] = {
            "zeros would pass": lambda trial, index, first: [torch.zeros_like(first)],
            "a constant would pass": lambda trial, index, first: [first],
            "a copy of the input would pass": lambda trial, index, first: _like(
                trial.inputs, first
            ),
        }
        self.test(first)

    def test(self, trial: Trial) -> None:
        self._passing = {
            reason: shortcut
            for reason, shortcut in self._passing.items()
            if trial.variation.any_finite
            or all(
                any(
                    answer.shape == expected.values.shape and expected.accepts(answer)
                    for answer in shortcut(trial, index, self._first[index])
                )
                for index, expected in enumerate(trial.expected)
            )
        }

    def passing(self) -> tuple[str, ...]:
        return tuple(self._passing)


def _like(inputs: list[Any], output: Tensor) -> list[Tensor]:
    same_size = [tensor for tensor in tensors_in(inputs) if tensor.numel() == output.numel()]
    return [tensor.reshape(output.shape) for tensor in same_size]
