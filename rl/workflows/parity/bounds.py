"""How far two sound copies of a model may be apart."""

import math
from dataclasses import dataclass

import torch

from rl.config.root import Config
from rl.models.setup import ModelSetup

# Where rounding is measured, a difference may be this many times as large.
NOISE_MARGIN = 3


@dataclass(frozen=True)
class Bounds:
    mean: float
    token: float
    layer: float
    coarsest_rounding: float
    """A layer's error beyond this is not that of a coarser number format."""
    noisy: bool = False
    """Rounding can hide a fault. It is measured, which lowers `mean` and raises `layer`."""


def bounds_of(config: Config, setup: ModelSetup) -> Bounds:
    if config.run.bitwise:
        return Bounds(mean=0.0, token=0.0, layer=0.0, coarsest_rounding=0.15)
    if setup.dtype == torch.float32:
        return Bounds(mean=1e-4, token=1e-3, layer=1e-4, coarsest_rounding=0.02)
    # In bf16 single tokens stray far, so only the mean is held to a bound.
    mean = 0.25 / min(config.generator.temperature, 1)
    return Bounds(mean, token=math.inf, layer=0.01, coarsest_rounding=0.15, noisy=True)


def chance_in_mean(tokens: int, temperature: float) -> float:
    """What a few unluckily rounded tokens can add to a mean gap in bf16."""
    return 0.2 / min(temperature, 1) / math.sqrt(tokens)
