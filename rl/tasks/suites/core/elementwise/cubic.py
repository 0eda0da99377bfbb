import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """A polynomial of degree three."""

    def forward(self, x: Tensor) -> Tensor:
        return 0.5 * x**3 - 2 * x**2 + 3 * x + 1


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
