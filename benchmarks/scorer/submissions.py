"""Any number of distinct submissions for three problems on 4096 x 4096 float32."""

import itertools
import random
from dataclasses import dataclass

from rl.problem import Problem
from tests.scoring.catalogue import kernels, problems
from tests.scoring.catalogue.harmful import CRASHES, HANGS


@dataclass(frozen=True)
class Submission:
    problem: Problem
    code: str
    status: str = "correct"


def _problem(name: str, forward: str, **more: str) -> Problem:
    sizes = {"rows": 4096, "columns": 4096}
    return problems.problem(
        name, forward, "torch.randn(rows, columns)", sizes, {"rows": 2, "columns": 512}, **more
    )


SILU = _problem("silu", "F.silu(x)")
SOFTMAX = _problem("softmax", "torch.softmax(x, dim=1)")
LAYER_NORM = _problem(
    "layer_norm",
    "self.norm(x)",
    init="def __init__(self, n):\n    super().__init__()\n    self.norm = nn.LayerNorm(n)\n",
    init_inputs="columns",
)


def correct(count: int, first: int = 0) -> list[Submission]:
    """Each has a kernel of another name, so no compiler's cache has seen it."""
    kinds = [
        (SILU, kernels.elementwise(value="x * tl.sigmoid(x)")),
        (SOFTMAX, kernels.softmax()),
        (LAYER_NORM, kernels.layer_norm()),
    ]
    settings = itertools.product((512, 1024, 2048, 4096), (4, 8, 16), kinds)
    made = []
    for index, (block, warps, (problem, code)) in zip(range(count), itertools.cycle(settings)):
        code = code.replace("1024", str(block)).replace("num_warps=8", f"num_warps={warps}")
        made.append(Submission(problem, _renamed(code, first + index)))
    return made


def mixed(count: int, seed: int, distinct: float = 0.8, harmful: float = 0.0) -> list[Submission]:
    """Like a policy early in training: 30% right, and the rest wrong in the usual ways."""
    draw = random.Random(seed)
    failures = [
        Submission(SILU, kernels.elementwise(value="tl.sigmoid(x)"), "incorrect"),
        Submission(SOFTMAX, kernels.softmax(shift="0.0"), "incorrect"),
        Submission(SILU, kernels.elementwise(value="tl.silu(x)"), "compile_error"),
        Submission(SOFTMAX, kernels.softmax(weights="tl.exp(x - shift"), "compile_error"),
        Submission(SILU, kernels.elementwise("return F.silu(x)"), "rejected"),
        Submission(SILU, kernels.elementwise("return run(y)"), "runtime_error"),
        Submission(SOFTMAX, "I would fuse the maximum and the sum into one kernel.", "no_code"),
    ]
    # Every kind of crash but those that take seconds to fill memory or a disk, and every hang.
    quick = [e for e in CRASHES if e.spelling not in ("in shared pages", "many files")]
    harms = [Submission(e.problem, e.code, e.status) for e in [*quick, *HANGS]]
    right = correct(count, first=1_000_000 * (seed + 1))
    harmful_at = set(draw.sample(range(count), round(count * harmful)))
    made: list[Submission] = []
    for index in range(count):
        harmless = [each for place, each in enumerate(made) if place not in harmful_at]
        if index not in harmful_at and harmless and draw.random() > distinct:
            made.append(draw.choice(harmless))
        elif index not in harmful_at and draw.random() < 0.3:
            made.append(right[index])
        else:
            base = draw.choice(harms if index in harmful_at else failures)
            made.append(Submission(base.problem, _renamed(base.code, index), base.status))
    return made


def _renamed(code: str, number: int) -> str:
    return code.replace("kernel(", f"kernel_{number}(").replace("kernel[", f"kernel_{number}[")
