import torch
from torch import Tensor, nn

batch = 2
heads = 16
length = 1024
head_dim = 64


class Model(nn.Module):
    """The scaled dot product of every query with every key."""

    def forward(self, q: Tensor, k: Tensor) -> Tensor:
        return q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5


def get_inputs() -> list[Tensor]:
    return [torch.randn(batch, heads, length, head_dim) for _ in range(2)]
