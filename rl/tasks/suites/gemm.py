"""Matrix products against cuBLAS, at any M, N and K: fp16 in layouts NN and TN, TF32, and fp16
with a tail."""

import itertools
import re
from collections.abc import Sequence

from rl.problem import Problem
from rl.tasks.suites import templates

Shape = tuple[int, int, int]  # M, N, K

LEVEL = 5
LAYOUTS = ("nn", "tn")
GRID = (64, 128, 256, 512, 1024, 2048, 4096, 8192, 12288, 16384)
# Sizes that no tile divides, with vectors and a vocabulary projection among them.
ODD_SHAPES: tuple[Shape, ...] = (
    (1, 4096, 4096),
    (7, 11008, 4096),
    (127, 129, 131),
    (333, 777, 555),
    (1000, 1000, 1000),
    (1023, 1025, 1027),
    (2048, 50257, 768),
    (3000, 200, 8191),
    (4095, 4097, 4099),
    (4096, 1, 4096),
    (5124, 9124, 2560),
    (8191, 8193, 65),
)
# One kernel must serve all of these.
MIXED_SHAPES: tuple[Shape, ...] = (
    (4096, 4096, 4096),
    (64, 8192, 2048),
    (8192, 512, 256),
    (256, 256, 16384),
    (1023, 1025, 1027),
)
_CPU_SHAPES: tuple[Shape, ...] = ((37, 70, 99), (130, 19, 64))
# A kernel may use TMA where each row begins at a multiple of 16 bytes, so it must on the CPU too.
_ALIGNED_CPU_SHAPES: tuple[Shape, ...] = ((37, 80, 112), (130, 16, 272))
_SIZE = "([1-9][0-9]{0,8})"
_SIZED_ID = re.compile(f"gemm_(nn|tn|tf32|gelu)_{_SIZE}x{_SIZE}x{_SIZE}")


def problems() -> list[Problem]:
    shapes = [*itertools.product(GRID, GRID, GRID), *ODD_SHAPES]
    mixed = [_problem(f"gemm_{layout}", layout, MIXED_SHAPES) for layout in LAYOUTS]
    return mixed + [
        _problem(f"gemm_{layout}_{m}x{n}x{k}", layout, [(m, n, k)])
        for layout in LAYOUTS
        for m, n, k in shapes
    ]


def problem_named(name: str) -> Problem | None:
    """The problem for an id such as gemm_tn_100x200x300, whether or not the suite lists it."""
    if match := _SIZED_ID.fullmatch(name):
        kind, m, n, k = match.groups()
        return _problem(name, kind, [(int(m), int(n), int(k))])
    return None


def _problem(name: str, kind: str, shapes: Sequence[Shape]) -> Problem:
    aligned = not any(size % (4 if kind == "tf32" else 8) for _, *row in shapes for size in row)
    return Problem(
        id=name,
        source=templates.at_sizes(f"gemm_{kind}", _sizes(shapes[0])),
        origin=name,
        suite="gemm",
        level=LEVEL,
        shapes=tuple(map(_sizes, shapes)),
        cpu_shapes=tuple(map(_sizes, _ALIGNED_CPU_SHAPES if aligned else _CPU_SHAPES)),
        reward_preset="smooth",
        exact_on_binary=kind != "gelu",
    )


def _sizes(shape: Shape) -> dict[str, int]:
    return dict(zip("MNK", shape, strict=True))
