import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Adds to a residual stream, then applies layer normalisation."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(columns)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.norm(x + residual)


def get_inputs() -> list[Tensor]:
    return [
        torch.randn(rows, columns) * (torch.rand(rows, 1) + 0.5) + torch.randn(rows, 1),
        torch.randn(rows, columns),
    ]


def get_init_inputs() -> list[int]:
    return [columns]
