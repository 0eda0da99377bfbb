import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """A SiLU gate, then RMS normalisation, as in Mamba-2."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(columns, eps=1e-6)

    def forward(self, x: Tensor, gate: Tensor) -> Tensor:
        return self.norm(x * nn.functional.silu(gate))


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(rows, columns)]


def get_init_inputs() -> list[int]:
    return [columns]
