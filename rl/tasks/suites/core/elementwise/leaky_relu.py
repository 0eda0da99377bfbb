import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Leaky ReLU with a slope of 0.1 below zero."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.leaky_relu(x, 0.1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
