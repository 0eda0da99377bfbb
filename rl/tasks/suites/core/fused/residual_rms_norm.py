import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Adds to a residual stream, and returns the sum's RMS norm and the sum."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(columns, eps=1e-6)

    def forward(self, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        stream = x + residual
        return self.norm(stream), stream


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(rows, columns)]


def get_init_inputs() -> list[int]:
    return [columns]
