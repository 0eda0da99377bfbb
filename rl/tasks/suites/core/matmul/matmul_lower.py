import torch
from torch import Tensor, nn

M = 4096
N = 4096
K = 4096


class Model(nn.Module):
    """The lower triangle of a product. Tiles above the diagonal need no work."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.tril(a @ b)


def get_inputs() -> list[Tensor]:
    return [torch.randn(M, K), torch.randn(K, N)]
