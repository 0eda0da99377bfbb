"""Pays a verdict by the user's own function."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, SupportsFloat

from rl.errors import RunError
from rl.tasks.protocol import Task
from rl.types import Reply, Verdict

RewardFunction = Callable[[Task, Reply, Verdict], Any]


def repaid(function: RewardFunction | None, task: Task, reply: Reply, verdict: Verdict) -> Verdict:
    if function is None or verdict.status == "not_judged":
        return verdict
    answer = function(task, reply, verdict)
    named = answer if isinstance(answer, Mapping) else {"custom": answer}
    parts = {str(name): finite(value, "reward.function") for name, value in named.items()}
    return replace(verdict, reward=sum(parts.values()), parts=parts)


def finite(reward: object, source: str) -> float:
    if not isinstance(reward, SupportsFloat) or not math.isfinite(reward):
        raise RunError(f"{source} gave the reward {reward!r}, which is not a finite number.")
    return float(reward)
