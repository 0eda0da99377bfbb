"""A flat graph as it is drawn: its sizes, its tensors and its elementwise steps."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from rl.graphs.graph import NO_WORK, Size, Value
from rl.tasks.generated import operators as ops
from rl.tasks.generated.composer import may_follow
from rl.tasks.generated.operators import Operator
from rl.tasks.generated.recipe import Step
from rl.tasks.generated.sketch import Sketch
from rl.tasks.generated.spans import INPUT, Span

# The sizes to choose from, and the one for the CPU.
Dim = tuple[Sequence[int], int]
_BATCHES = (2, 4, 8, 10, 16, 24, 32, 64, 100, 128, 256), 2
CHANNELS = (3, 8, 12, 16, 16, 24, 32, 32, 48, 64, 64, 96, 128, 128, 192, 256, 512), 3
WIDTHS = (48, 120, 256, 384, 512, 768, 1000, 1024, 2048, 3072, 4096, 4096, 8192, 8192, 16384)
_SIDES = [side + off for side in (16, 32, 64, 128, 256) for off in (0, 0, 0, -1, -2, -2, -4, 2)]
_SIDES += [14, 28, 56, 112, 224, 47, 95, 150]
_SHAPES: dict[int, list[Dim]] = {
    1: [((1 << 20, 1 << 22, 5_000_000), 1100)],
    2: [((10, 64, 128, 256, 512, 1000, 1024, 1024, 2048, 4096, 16384), 5), (WIDTHS, 45)],
    3: [_BATCHES, ((16, 32, 64, 128, 197, 512, 1024, 4096), 3), (WIDTHS, 37)],
    4: [_BATCHES, CHANNELS, (_SIDES, 11), (_SIDES, 13)],
    5: [_BATCHES, CHANNELS, (range(8, 34), 6), (_SIDES[:24], 7), (_SIDES[:24], 9)],
}
# In any tensor, so that the Scorer is done with it in a moment.
MOST_ELEMENTS = 1 << 27

_ARITHMETIC = (*ops.CONSTANTS, *ops.WITH_TENSOR[:3], *ops.WITH_TENSOR[:2])
POINTWISE = (*ops.SAME_SHAPE, *ops.WIDE_ONLY, *_ARITHMETIC, *ops.COMMON, *ops.COMMON)
# These have no result, or lose their digits, where they do not suit.
_FUSSY = ("log", "root", "wave", "exp", "square", "reuse")


class Unfit(Exception):
    """The draw has come to a step that does not fit. It is begun again."""


class Draw:
    def __init__(self, random: Random) -> None:
        self.random, self.pick, self.sketch = random, random.choice, Sketch()
        self.dtype = self.pick(("float32",) * 12 + ("bfloat16", "float16"))
        self.steps: list[Step] = []
        self.sizes: dict[str, tuple[int, int]] = {}
        self.span = INPUT
        """Of the last value."""
        self.room = 0
        """On the CPU, the shortest dimension that a window could slide along."""

    @property
    def x(self) -> Value:
        return self.sketch.scope["x"]

    @property
    def work(self) -> int:
        return sum(node.op not in NO_WORK for node in self.sketch.nodes)

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def size(self, choices: Sequence[int], small: int) -> Size:
        self.sizes[name := f"n{len(self.sizes)}"] = self.pick(choices), small
        return Size(self.sizes[name][0], name)

    def shape(self, *ranks: int, dims: Sequence[Dim] = ()) -> list[int]:
        dims, before = dims or _SHAPES[self.pick(ranks)], dict(self.sizes)
        self.room = min((small for _, small in dims[2:]), default=0)
        while True:
            self.sizes = dict(before)
            shape: list[int] = [self.size(*dim) for dim in dims]
            if len(shape) > 3 and self.chance(0.8):  # Most images are square.
                shape[-1] = Size(shape[-2], repr(shape[-1]))
                self.sizes[repr(shape[-1])] = int(shape[-1]), dims[-1][1]
            if math.prod(shape) <= MOST_ELEMENTS:
                return shape

    def start(
        self, *ranks: int, shape: Sequence[int] = (), order: Sequence[int] = (), last: float = 0.25
    ) -> int:
        """`last` is an image's chance to be channels-last."""
        shape = shape or self.shape(*ranks)
        if len(shape) > 3 and self.chance(last):
            order = (0, *range(2, len(shape)), 1)
        x = self.sketch.given("x0", shape, self.dtype, order)
        if not order and len(shape) in (2, 3) and self.chance(0.04):  # Half of a wider tensor.
            after = [shape[at:] for at in range(1, len(shape))]
            steps = (Size(2 * math.prod(n), f"(2 * {' * '.join(map(repr, n))})") for n in after)
            x = self.sketch.inputs[0] = replace(x, strides=(*steps, 1))
        self.sketch.scope["x"] = self.sketch.scope["x0"] = x
        return len(shape)

    def tensor(
        self, *shape: int, order: Sequence[int] = (), span: Span | None = None, dtype: str = ""
    ) -> str:
        if not all(isinstance(size, Size) or size == 1 for size in shape):
            raise Unfit  # The problem has no name for that size.
        name = f"x{len(self.sketch.inputs)}"
        return self.sketch.given(name, shape, dtype or self.dtype, order, span).name

    def by_channel(self) -> tuple[int, ...]:
        return (*self.x.shape[1:2], *(1,) * (len(self.x.shape) - 2))

    def dim(self) -> int:
        """Most often the channels, and seldom the batch."""
        long = [at for at, size in enumerate(self.x.shape) if size > 1]
        weights = [(1, 14, 3, 3, 3)[at] + 3 * (at == long[-1]) for at in long]
        if not long:
            raise Unfit
        return self.random.choices(long, weights)[0]

    def number(self) -> float:
        """Positive, not far from 1, and in any of the ways in which models spell one."""
        whole, any_ = self.random.randint(1, 10), self.random.uniform(0.05, 3)
        usual = self.pick((0.1, 0.2, 0.25, 0.5, 0.5, 1, 1.0, 1.5, 2, 2.0, 2.0))
        rounded = round(any_, self.pick((1, 2, 3, 6)))
        return self.pick((usual,) * 5 + (whole, float(whole), rounded, rounded, any_ / 3))

    def pointwise(
        self, fewest: int, most: int, pool: Sequence[Operator] = POINTWISE, keep_open: bool = False
    ) -> None:
        """With `keep_open`, for what would flatten a value that has been squashed or cut off."""
        for _ in range(self.random.randint(fewest, most)):
            # Real models do have steps that change little, such as a clamp after a clamp.
            careless = self.chance(0.3)
            for _ in range(20):
                operator = self.pick(pool)
                constant = self.number() if operator.family == ops.CONSTANT else None
                constant = constant or self.pick(operator.constants)
                if self._suits(operator, constant, careless, keep_open):
                    self._apply(operator, constant)
                    break

    def _suits(self, operator: Operator, constant: float, careless: bool, keep_open: bool) -> bool:
        careless = careless and operator.family not in _FUSSY
        if not (careless or (operator.suits(self.span) and may_follow(operator, self.steps))):
            return False
        span = operator.span(self.span, constant)
        # A broadcast bound can level a whole row, whose norm is then only rounding.
        if keep_open and operator.family == "choice":
            return False
        return span.size < (1e5 if keep_open else 1e8) and (careless or span.open or not keep_open)

    def _apply(self, operator: Operator, constant: float) -> None:
        operand, spelt = "", operator.pytorch
        if operator.family == "reuse":
            earlier = [self.sketch.inputs[0], *(n.makes[0] for n in self.sketch.nodes)]
            alike = [x.name for x in earlier if (x.shape, x.dtype) == (self.x.shape, self.dtype)]
            operand = self.pick(alike[-4:-1] * 3 + alike[-1:])
        elif operator.operand:
            operand = self._operand()
        if spelt in ("x * {t}", "x + {t}") and self.chance(0.2):
            spelt = spelt[4:] + spelt[1:4] + "x"
        self.steps.append(step := Step(replace(operator, pytorch=spelt), constant, operand))
        self.sketch.step(step.spell(spelt))
        self.span = operator.span(self.span, constant)

    def _operand(self) -> str:
        shape, by_channel = self.x.shape, self.by_channel()
        rank, ones = len(shape), (1,) * len(shape)
        shapes = [shape] * 4 + [by_channel] * 6 + [(1, *by_channel), shape[-1:], (), ones[1:]]
        shapes += [(*shape[:2], *ones[2:]), (*shape[:-1], 1), (1, *shape[1:])]
        named = [
            each
            for each in shapes
            if len(each) <= rank and all(isinstance(n, Size) or n == 1 for n in each)
        ]
        chosen = self.pick(named)
        again = [x.name for x in self.sketch.inputs[1:] if x.shape == chosen and not x.span]
        if again and self.chance(0.1):
            return self.pick(again)
        return self.tensor(*chosen, order=self.x.order * (chosen == shape))

    def add(
        self,
        expression: str,
        span: Span | None = None,
        shape: Sequence[int] | None = None,
        dtype: str = "",
    ) -> None:
        """`shape` and `dtype` are the result's, where they do not follow from the operator."""
        self.sketch.step(expression, shape, dtype)
        self.span = span or self.span

    def lay_back(self, chance: float) -> None:
        """As a model's result is after convolutions in channels-last."""
        shape, order = self.x.shape, self.x.order
        last = len(shape) > 3 and order[-1] == 1 and min(shape[1], math.prod(shape[2:])) > 1
        if last and self.work <= 5 and self.chance(chance):
            self.sketch.step("x.contiguous()")

    def has(self, *endings: str) -> bool:
        return any(node.op.endswith(endings) for node in self.sketch.nodes)
