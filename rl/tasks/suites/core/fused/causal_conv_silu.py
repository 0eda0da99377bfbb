import torch
from torch import Tensor, nn

batch = 8
channels = 1024
length = 2048


class Model(nn.Module):
    """A causal convolution of width 4 on each channel, then SiLU, as in Mamba."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, kernel_size=4, padding=3, groups=channels)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.silu(self.conv(x)[..., : x.shape[-1]])


def get_inputs() -> list[Tensor]:
    return [torch.randn(batch, channels, length)]


def get_init_inputs() -> list[int]:
    return [channels]
