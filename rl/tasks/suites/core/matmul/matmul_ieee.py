import torch
from torch import Tensor, nn

M = 2048
N = 2048
K = 2048


class Model(nn.Module):
    """The product of two matrices in full float32: TF32 is not allowed."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b


def get_inputs() -> list[Tensor]:
    return [torch.randn(M, K), torch.randn(K, N)]
