import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The sum of squared differences over all elements."""

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return ((x - y) ** 2).sum()


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns) + 2 * torch.rand(()), torch.randn(rows, columns)]
