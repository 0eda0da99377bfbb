import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Dropout at a rate of 0.2, given which elements to keep."""

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        return x * keep / 0.8


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.rand(rows, columns) < 0.8]
