import torch
from torch import Tensor, nn

M = 262144
N = 64
K = 64


class Model(nn.Module):
    """The product of a tall, thin matrix and a small one."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b


def get_inputs() -> list[Tensor]:
    return [torch.randn(M, K), torch.randn(K, N)]
