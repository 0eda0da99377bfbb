"""Turns an outcome into the named terms of its reward."""

import math
from dataclasses import replace

from rl.config.scoring import REWARD_PRESETS, RewardConfig
from rl.errors import ProblemError, did_you_mean
from rl.problem import Problem
from rl.scoring.outcome import Outcome


def preset_for(problem: Problem, config: RewardConfig) -> str:
    preset = config.preset or problem.reward_preset or "default"
    if preset not in REWARD_PRESETS:
        hint = did_you_mean(preset, REWARD_PRESETS) or f" Use one of: {', '.join(REWARD_PRESETS)}."
        raise ProblemError(f'{problem.id} names the unknown reward preset "{preset}".{hint}')
    replace(config, preset=preset)  # The section checks that its keys suit the preset.
    return preset


def reward_parts(outcome: Outcome, config: RewardConfig, preset: str) -> dict[str, float]:
    """The same keys for every outcome, so that each can be averaged over a batch."""
    parts = {"compiles": 0.0, "correct": 0.0, "speed": 0.0}
    if counts_as_compiled(outcome) and preset != "no_compile_credit":
        parts["compiles"] = config.compiles
    if outcome.status == "correct":
        parts["correct"] = config.correct
        # A spoiled time is paid as a standstill, so that spoiling one's own gains nothing.
        speedup = 0.0 if outcome.spoiled else outcome.speedup(config.baseline)
        if speedup is not None:
            parts["speed"] = speed_term(speedup, config, preset)
    return parts


def counts_as_compiled(outcome: Outcome) -> bool:
    return outcome.launched and outcome.status in (
        "correct",
        "incorrect",
        "runtime_error",
        "timeout",
    )


def speed_term(speedup: float, config: RewardConfig, preset: str) -> float:
    if preset == "no_compile_credit":
        return config.per_speedup * speedup
    if preset == "log_speedup":
        # Never below 0, or a correct but slow kernel would earn less than a wrong one.
        return config.per_doubling * math.log2(max(speedup / config.least_speedup, 1))
    if speedup > 1:
        return config.faster + min(config.per_doubling * math.log2(speedup), config.doubling_cap)
    if preset == "smooth":
        # A straight line from `slower` at a standstill to `faster` at the baseline's speed.
        return config.slower + (config.faster - config.slower) * speedup
    return config.slower
