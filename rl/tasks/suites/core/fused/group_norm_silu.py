import torch
from torch import Tensor, nn

batch = 32
channels = 128
height = 64
width = 64
groups = 32


class Model(nn.Module):
    """Group normalisation, then SiLU, as in a U-Net."""

    def __init__(self, groups: int, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(groups, channels)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.silu(self.norm(x))


def get_inputs() -> list[Tensor]:
    return [2 * torch.randn(batch, channels, height, width) + torch.randn(batch, channels, 1, 1)]


def get_init_inputs() -> list[int]:
    return [groups, channels]
