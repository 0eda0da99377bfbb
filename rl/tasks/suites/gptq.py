"""Matrix products on 4-bit GPTQ weights, timed against the same product on fp16 weights."""

import re
from collections.abc import Sequence

from rl.errors import ProblemError
from rl.forms.gptq import GROUP_SIZE
from rl.problem import Problem
from rl.tasks.suites import templates

Shape = tuple[int, int, int]  # M, N, K

LEVEL = 6
VALUES_PER_WORD = 8
ROWS = tuple(2**power for power in range(12))
# N and K of the projections of a 7B Llama.
WEIGHT_SHAPES = {"matmul": ((4096, 4096), (11008, 4096), (4096, 11008)), "mlp": ((11008, 4096),)}
# One kernel must serve decoding and prefill alike.
MIXED_ROWS = (16, 1, 200, 2048)
_BASELINES = {"matmul": "gemm_nn", "mlp": "half_mlp"}
_CPU_SHAPES: tuple[Shape, ...] = ((19, 72, 256), (1, 40, 384))
_SIZED_ID = re.compile(r"gptq_(matmul|mlp)_([1-9][0-9]{0,8})x([1-9][0-9]{0,8})x([1-9][0-9]{0,8})")


def problems() -> list[Problem]:
    mixed = [
        _problem(f"gptq_{kind}", kind, [(m, *weights[0]) for m in MIXED_ROWS])
        for kind, weights in WEIGHT_SHAPES.items()
    ]
    return mixed + [
        _problem(f"gptq_{kind}_{m}x{n}x{k}", kind, [(m, n, k)])
        for kind, weights in WEIGHT_SHAPES.items()
        for n, k in weights
        for m in ROWS
    ]


def problem_named(name: str) -> Problem | None:
    """The problem for an id such as gptq_mlp_3x1024x512, whether or not the suite lists it."""
    match = _SIZED_ID.fullmatch(name)
    if match is None:
        return None
    m, n, k = map(int, match.groups()[1:])
    if n % VALUES_PER_WORD or k % GROUP_SIZE:
        raise ProblemError(
            f"{name}: N must be a multiple of {VALUES_PER_WORD}, and K of {GROUP_SIZE}."
        )
    return _problem(name, match[1], [(m, n, k)])


def _problem(name: str, kind: str, shapes: Sequence[Shape]) -> Problem:
    return Problem(
        id=name,
        source=templates.at_sizes(f"gptq_{kind}", _sizes(shapes[0])),
        origin=name,
        suite="gptq",
        level=LEVEL,
        shapes=tuple(map(_sizes, shapes)),
        cpu_shapes=tuple(map(_sizes, _CPU_SHAPES)),
        reward_preset="smooth",
        baseline=templates.at_sizes(_BASELINES[kind], _sizes(shapes[0])),
    )


def _sizes(shape: Shape) -> dict[str, int]:
    return dict(zip("MNK", shape, strict=True))
