import torch
from torch import Tensor, nn

batch = 4
heads = 16
length = 4096
context = 77
head_dim = 64


class Model(nn.Module):
    """Attention from a long sequence to a short context."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return nn.functional.scaled_dot_product_attention(q, k, v)


def get_inputs() -> list[Tensor]:
    k, v = (torch.randn(batch, heads, context, head_dim, dtype=torch.float16) for _ in range(2))
    return [torch.randn(batch, heads, length, head_dim, dtype=torch.float16), k, v]
