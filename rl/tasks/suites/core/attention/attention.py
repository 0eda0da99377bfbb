import torch
from torch import Tensor, nn

batch = 4
heads = 16
length = 1024
head_dim = 64


class Model(nn.Module):
    """Scaled dot-product attention in half precision."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return nn.functional.scaled_dot_product_attention(q, k, v)


def get_inputs() -> list[Tensor]:
    return [torch.randn(batch, heads, length, head_dim, dtype=torch.float16) for _ in range(3)]
