import torch
from torch import Tensor, nn

batch = 64
M = 512
N = 512
K = 512


class Model(nn.Module):
    """One matrix product for each index of a batch."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.bmm(a, b)


def get_inputs() -> list[Tensor]:
    return [torch.randn(batch, M, K), torch.randn(batch, K, N)]
