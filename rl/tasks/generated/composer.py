"""Draws the recipe of a problem: its steps by the plan of its level, then sizes and a dtype."""

from random import Random

from rl.tasks.generated import operators as ops
from rl.tasks.generated.operators import Operator
from rl.tasks.generated.recipe import SALT, Recipe, Step, split_of, structure
from rl.tasks.generated.spans import INPUT

# Draw between so many and so many steps from these operators.
_Stage = tuple[int, int, tuple[Operator, ...]]

_BROADCASTS = (*ops.WITH_COLUMN_VALUES, *ops.WITH_ROW_VALUES)
# No value for each row here: softmax, centring and variance would cancel it.
_POINTWISE = (*ops.SAME_SHAPE, *ops.WITH_COLUMN_VALUES)
_ROW_WISE = (*ops.NORMALISATIONS, *ops.SOFTMAXES, *ops.REDUCTIONS)

# A product parts two steps over a row, or the second could be constant, as a softmax's sum is.
# A softmax is only ever multiplied: its values are so small that a sum would drown them.
_PLANS: dict[int, list[list[_Stage]]] = {
    1: [[(2, 4, ops.SAME_SHAPE)]],
    2: [[(0, 2, ops.SAME_SHAPE), (1, 1, _BROADCASTS), (1, 2, (*ops.SAME_SHAPE, *_BROADCASTS))]],
    3: [[(1, 3, _POINTWISE), (1, 1, ops.REDUCTIONS), (0, 1, (ops.SCALE,))]],
    4: [
        [(0, 2, _POINTWISE), (1, 1, ops.NORMALISATIONS), (1, 2, _POINTWISE)],
        [(1, 3, _POINTWISE), (1, 1, ops.SOFTMAXES), (0, 1, (ops.SCALE, *ops.PRODUCTS))],
    ],
    5: [
        [
            (0, 2, _POINTWISE),
            (1, 1, ops.NORMALISATIONS),
            (1, 1, ops.PRODUCTS),
            (0, 2, _POINTWISE),
            (1, 1, _ROW_WISE),
        ],
        [(0, 3, _POINTWISE), (1, 1, ops.SOFTMAXES), (1, 1, ops.PRODUCTS), (1, 1, (ops.SUM,))],
    ],
    6: [[(1, 1, (ops.LINEAR,)), (1, 4, _POINTWISE)]],
}
LEVELS = tuple(_PLANS)

# Its square, summed over a row, is still far inside float32.
_LARGEST_VALUE = 1e10
_FLOAT16_MAX = 65504
_OPERAND_LETTERS = {"full": "z", "column": "w", "row": "r"}
_COLUMNS = (768, 1000, 1024, 1536, 2048, 3000, ops.MAX_COLUMNS)


def compose(split: str, level: int, seed: int, index: int) -> Recipe:
    random = Random(f"{SALT} {split} {level} {seed} {index}")
    # Chosen first, so that the plans whose draws often fail are not the rarer for it.
    plan = random.choice(_PLANS[level])
    while True:
        steps, peak = _draw_steps(plan, random)
        if structure(steps) and split_of(steps) == split:
            half = random.choice(("float16", "bfloat16")) if peak < _FLOAT16_MAX else "bfloat16"
            narrow = random.random() < 0.4 and not (half == "bfloat16" and _may_cancel(steps))
            dtype = half if narrow else "float32"
            return Recipe(steps, _draw_sizes(steps, random), dtype)


def _draw_steps(plan: list[_Stage], random: Random) -> tuple[tuple[Step, ...], float]:
    """The steps and the largest value on their way; no steps if one is drawn that does not suit."""
    steps: list[Step] = []
    span, peak = INPUT, INPUT.size
    for fewest, most, pool in plan:
        for _ in range(random.randint(fewest, most)):
            operator = random.choice(pool)
            if not (operator.suits(span) and may_follow(operator, steps)):
                return (), peak
            constant = random.choice(operator.constants)
            span = operator.span(span, constant)
            if (peak := max(peak, span.size)) > _LARGEST_VALUE:
                return (), peak
            steps.append(Step(operator, constant, _operand_name(operator, steps)))
    return tuple(steps), peak


def _may_cancel(steps: tuple[Step, ...]) -> bool:
    """A softmax's values are much alike, so every row's sum with the same weights is small when
    the weights happen to add up to little. In bfloat16 it is then mostly rounding."""
    last = [step.operator for step in steps[-3:]]
    return last[0] in ops.SOFTMAXES and last[-1] is ops.SUM and last[1].operand == "column"


def may_follow(operator: Operator, earlier: list[Step]) -> bool:
    return not any(
        step.operator.family in operator.not_after
        or (operator.once and operator.once == step.operator.once)
        for step in earlier
    )


def _operand_name(operator: Operator, earlier: list[Step]) -> str:
    if operator.operand is None:
        return ""
    alike = sum(step.operator.operand == operator.operand for step in earlier)
    return f"{_OPERAND_LETTERS[operator.operand]}{alike + 1}"


def _draw_sizes(steps: tuple[Step, ...], random: Random) -> dict[str, int]:
    rows, columns = random.choice((2048, 3000, 4096)), random.choice(_COLUMNS)
    if steps[0].operator is ops.LINEAR:
        return {"rows": rows, "depth": random.choice((64, 128, 200, 256, 512)), "columns": columns}
    if random.random() < 0.25:
        batch = random.choice((2, 4, 8))
        return {"batch": batch, "rows": rows // batch, "columns": columns}
    return {"rows": rows, "columns": columns}
