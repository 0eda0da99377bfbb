import torch
from torch import Tensor, nn

M = 4096
N = 4096
K = 4096


class Model(nn.Module):
    """A float32 matrix product. Both operands run along K."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b.T


def get_inputs() -> list[Tensor]:
    return [torch.randn(M, K), torch.randn(N, K)]
