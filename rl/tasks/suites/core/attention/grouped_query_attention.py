import torch
from torch import Tensor, nn

batch = 2
heads = 32
key_heads = 8
length = 1024
head_dim = 128


class Model(nn.Module):
    """Causal attention in which consecutive query heads share a key and value head."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def get_inputs() -> list[Tensor]:
    k, v = (torch.randn(batch, key_heads, length, head_dim, dtype=torch.float16) for _ in range(2))
    return [torch.randn(batch, heads, length, head_dim, dtype=torch.float16), k, v]
