"""The problems that each figure is a mean over."""

import itertools
import random

from rl.config.files import load_config
from rl.tasks.suites import gemm, gptq

# The mean speedup that each set aims at.
TARGETS = {"hgemm": 1.05, "tails": 1.3, "gptq_few": 2.5, "gptq_many": 0.8}


def named_sets() -> dict[str, list[str]]:
    grid, draw = gemm.GRID, random.Random(0)
    # A Latin square: each size is M, N and K of ten shapes, and meets each other size once.
    depths = draw.sample(grid, len(grid))
    even = [
        (m, n, depths[(i + j) % len(grid)])
        for (i, m), (j, n) in itertools.product(enumerate(grid), repeat=2)
    ]
    draw.shuffle(even)
    weights = [(kind, n, k) for kind, sizes in gptq.WEIGHT_SHAPES.items() for n, k in sizes]
    layouts = itertools.cycle(gemm.LAYOUTS)
    return {
        "hgemm": [f"gemm_{next(layouts)}_{m}x{n}x{k}" for m, n, k in even],
        "tails": [f"gemm_gelu_{m}x{n}x{k}" for m, n, k in even[:12]],
        "tf32": [f"gemm_tf32_{m}x{n}x{k}" for m, n, k in even[:12]],
        "gptq_few": [f"gptq_{of}_{m}x{n}x{k}" for of, n, k in weights for m in (1, 2, 4, 8, 16)],
        "gptq_many": [f"gptq_{of}_2048x{n}x{k}" for of, n, k in weights],
        "held_out": list(load_config("learn_speed").eval.ids),
    }
