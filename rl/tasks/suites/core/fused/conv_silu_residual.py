import torch
from torch import Tensor, nn

batch = 32
channels = 32
filters = 64
height = 96
width = 96


class Model(nn.Module):
    """A convolution whose result is added to its own SiLU."""

    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, filters, kernel_size=3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        features = self.conv(x)
        return features + nn.functional.silu(features)


def get_inputs() -> list[Tensor]:
    return [torch.randn(batch, channels, height, width)]


def get_init_inputs() -> list[int]:
    return [channels, filters]
