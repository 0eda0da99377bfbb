import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Multiplies each row by a factor of its own."""

    def forward(self, x: Tensor, factor: Tensor) -> Tensor:
        return x * factor[:, None]


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(rows)]
