"""One generated problem as data, and the split that its structure puts it in."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from rl.tasks.generated.operators import CONSTANT, LINEAR, REDUCTIONS, Operator

# Part of every id. Raise it with any change to a problem or the split.
VERSION = 2
# Seeds the draws and the split. It stays, so that a new version changes no more than it must.
SALT = 1
SPLITS = ("train", "test")
_ONE_TEST_STRUCTURE_IN = 5


@dataclass(frozen=True)
class Step:
    operator: Operator
    constant: float
    operand: str = ""
    """The name of the second tensor, where the operator takes one."""

    def spell(self, template: str) -> str:
        return template.format(c=self.constant, t=self.operand)


@dataclass(frozen=True)
class Recipe:
    steps: tuple[Step, ...]
    sizes: dict[str, int]
    dtype: str

    @property
    def with_operands(self) -> list[Step]:
        return [step for step in self.steps if step.operand]

    @property
    def inputs(self) -> list[str]:
        return ["x", *(step.operand for step in self.with_operands)]

    @property
    def is_matmul(self) -> bool:
        return self.steps[0].operator is LINEAR

    @property
    def reduces(self) -> bool:
        return any(step.operator in REDUCTIONS for step in self.steps)


def structure(steps: Iterable[Step]) -> str:
    """The operators' families, sorted, without the steps that only apply a constant.

    Many steps commute, so order is left out. That joins some problems that differ, which is
    harmless: it only keeps them on one side of the split.
    """
    families = (family for step in steps for family in step.operator.family.split())
    return " ".join(sorted(family for family in families if family != CONSTANT))


def split_of(steps: Iterable[Step]) -> str:
    return split_by(structure(steps))


def split_by(structure: str) -> str:
    digest = hashlib.sha256(f"{SALT} {structure}".encode()).digest()
    return "train" if int.from_bytes(digest[:8]) % _ONE_TEST_STRUCTURE_IN else "test"
