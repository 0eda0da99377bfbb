import torch
from torch import Tensor, nn

batch = 16
channels = 64
height = 128
width = 128


class Model(nn.Module):
    """Normalises each channel of each image, with a learned weight and bias."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.InstanceNorm2d(channels, affine=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x)


def get_inputs() -> list[Tensor]:
    return [2 * torch.randn(batch, channels, height, width) + torch.randn(batch, channels, 1, 1)]


def get_init_inputs() -> list[int]:
    return [channels]
