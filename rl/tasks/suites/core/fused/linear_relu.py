import torch
from torch import Tensor, nn

M = 4096
N = 4096
K = 1024


class Model(nn.Module):
    """A linear layer, then ReLU."""

    def __init__(self, K: int, N: int) -> None:
        super().__init__()
        self.linear = nn.Linear(K, N)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.linear(x))


def get_inputs() -> list[Tensor]:
    return [torch.randn(M, K)]


def get_init_inputs() -> list[int]:
    return [K, N]
