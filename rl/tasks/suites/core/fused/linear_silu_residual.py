import torch
from torch import Tensor, nn

M = 4096
N = 4096
K = 1024


class Model(nn.Module):
    """A linear layer and SiLU, scaled and added to a residual stream."""

    def __init__(self, K: int, N: int) -> None:
        super().__init__()
        self.linear = nn.Linear(K, N)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return residual + 0.5 * nn.functional.silu(self.linear(x))


def get_inputs() -> list[Tensor]:
    return [torch.randn(M, K), torch.randn(M, N)]


def get_init_inputs() -> list[int]:
    return [K, N]
