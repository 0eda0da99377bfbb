"""What each rank is told about the model that it is to hold."""

from dataclasses import dataclass
from typing import Literal

import torch

from rl.models.architecture import Architecture

Device = Literal["cpu", "cuda"]


@dataclass(frozen=True)
class ModelSetup:
    architecture: Architecture
    device: Device
    context_length: int
    stop_tokens: tuple[int, ...]

    @property
    def dtype(self) -> torch.dtype:
        """What the model computes in."""
        return torch.bfloat16 if self.device == "cuda" else torch.float32
