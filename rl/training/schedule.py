"""The learning rate of each step."""

import math

from rl.config.training import TrainerConfig


def learning_rate(settings: TrainerConfig, step: int, total_steps: int) -> float:
    """Steps count from 1. The rate peaks at the warm-up's last step, or at the first."""
    peak_step = max(settings.warmup_steps, 1)
    if step <= peak_step:
        return settings.peak_rate * step / peak_step
    progress = min((step - peak_step) / max(total_steps - peak_step, 1), 1.0)
    remaining = {
        "constant": 1.0,
        "linear": 1 - progress,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
    }[settings.schedule]
    floor = settings.final_rate_fraction
    return settings.peak_rate * (floor + (1 - floor) * remaining)
