"""The families of operators and layouts that a problem uses, by which a config keeps some out."""

import functools
import re
from collections.abc import Iterable

from rl.config.tasks import TasksConfig
from rl.errors import UsageError, did_you_mean
from rl.problem import Problem
from rl.tasks.flat import inputs_in, shape_of, steps_in
from rl.tasks.generated.suite import flat_form

GROUPS = ("taught", "untaught", "unseen")

# Arithmetic, comparisons, copies and views belong to none.
_OPERATORS = {
    "relu": r"relu|leaky_relu|prelu|threshold|abs",
    "clamp": r"clamp|hardtanh|maximum|minimum",
    "logistic": r"sigmoid|tanh|silu|softsign|log_sigmoid",
    "gelu": r"gelu|erf",
    "elu": r"[sc]?elu",
    "softplus": r"softplus|mish",
    "hard_gate": r"hardsigmoid|hardswish",
    "wave": r"sin|cos",
    "power": r"pow|square|r?sqrt|reciprocal|exp|log|log1p",
    "mask": r"where|masked_fill|tri[ul]",
    "sum": r"sum|mean|adaptive_avg_pool\dd",
    "extreme": r"a?max|a?min",
    "position": r"argmax|argmin",
    "variance": r"var|std|var_mean|norm|linalg_vector_norm",
    "logsumexp": r"logsumexp",
    "softmax": r"softmax",
    "log_softmax": r"log_softmax",
    **{f"{kind}_norm": f"{kind}_norm" for kind in ("layer", "rms", "group", "instance", "batch")},
    "max_pool": r"max_pool.*",
    "avg_pool": r"avg_pool.*",
    "scan": r"cumsum|cumprod",
    "loss": r".*_loss.*|kl_div|binary_cross_entropy.*",
    "gradient": r".*_backward.*",
    "product": r"linear|matmul|addmm",
    "convolution": r"conv\dd",
    "transposed_convolution": r"conv_transpose\dd",
    "move": r"cat|slice|narrow|flip|pad|roll",
    "gather": r"gather|embedding|index_select",
}
_LAYOUTS = ("channels_last", "transposed", "strided", "five_dimensions", "half_precision")
FAMILIES = (*_OPERATORS, *_LAYOUTS)
_CHANNELS_LAST = (".permute(0, 3, 1, 2)", ".permute(0, 4, 1, 2, 3)")


def families_of(problem: Problem) -> frozenset[str]:
    """Of a generated problem or a fragment. Any other has none."""
    source = flat_form(problem)
    ops = [step.op for step in steps_in(source)]
    if not ops and problem.suite == "generated":
        ops = re.findall(r"\.(\w+)\(", source.partition("def forward")[2])
    found = {family for op in ops for family in _of_operator(op)}
    found |= {"half_precision"} if ops and "float16" in source else set()
    for line in inputs_in(source):
        last = any(each in line for each in _CHANNELS_LAST)
        signs = {
            "channels_last": last,
            "transposed": ".permute(" in line and not last,
            "strided": ".as_strided(" in line,
            "five_dimensions": len(shape_of(line)) == 5,
        }
        found.update(filter(signs.get, signs))
    return frozenset(found)


def group_of(problems: Iterable[Problem], settings: TasksConfig) -> str:
    """Of `GROUPS`, the last that any of them is in."""
    if not (settings.untaught or settings.unseen):
        return GROUPS[0]
    for key in GROUPS[1:]:
        for name in getattr(settings, key):
            if name not in FAMILIES:
                hint = did_you_mean(name, FAMILIES) or f" They are: {', '.join(FAMILIES)}."
                raise UsageError(f'tasks.{key}: there is no family "{name}".{hint}')
    used = frozenset().union(*map(families_of, problems))
    return next((key for key in GROUPS[:0:-1] if used & {*getattr(settings, key)}), GROUPS[0])


@functools.cache
def _of_operator(op: str) -> list[str]:
    return [family for family, names in _OPERATORS.items() if re.fullmatch(names, op)]
