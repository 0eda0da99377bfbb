import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """RMS normalisation of each row, with a learned weight."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(columns, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns) * (torch.rand(rows, 1) + 0.5) + torch.randn(rows, 1)]


def get_init_inputs() -> list[int]:
    return [columns]
