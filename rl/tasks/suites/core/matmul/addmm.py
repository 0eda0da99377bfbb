import torch
from torch import Tensor, nn

M = 4096
N = 4096
K = 4096


class Model(nn.Module):
    """A scaled product added to a scaled matrix."""

    def forward(self, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        return torch.addmm(c, a, b, beta=2.0, alpha=0.125)


def get_inputs() -> list[Tensor]:
    return [torch.randn(M, K), torch.randn(K, N), torch.randn(M, N)]
