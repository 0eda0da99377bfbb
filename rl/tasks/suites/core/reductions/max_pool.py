import torch
from torch import Tensor, nn

batch = 16
channels = 64
height = 128
width = 128


class Model(nn.Module):
    """The largest value of each 2 x 2 window. An odd last row or column is dropped."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.max_pool2d(x, 2)


def get_inputs() -> list[Tensor]:
    return [torch.randn(batch, channels, height, width)]
