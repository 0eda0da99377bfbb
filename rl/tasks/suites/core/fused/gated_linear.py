import torch
from torch import Tensor, nn

M = 4096
N = 4096
K = 1024


class Model(nn.Module):
    """The gate and up projections of a Llama MLP."""

    def __init__(self, K: int, N: int) -> None:
        super().__init__()
        self.gate = nn.Linear(K, N, bias=False)
        self.up = nn.Linear(K, N, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.silu(self.gate(x)) * self.up(x)


def get_inputs() -> list[Tensor]:
    return [torch.randn(M, K)]


def get_init_inputs() -> list[int]:
    return [K, N]
