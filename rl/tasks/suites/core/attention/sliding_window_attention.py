import torch
from torch import Tensor, nn

batch = 4
heads = 16
length = 1024
head_dim = 64


class Model(nn.Module):
    """Attention in which each query sees its own key and the 47 before it."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        position = torch.arange(q.shape[-2], device=q.device)
        distance = position[:, None] - position[None, :]
        seen = (distance >= 0) & (distance < 48)
        return nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=seen)


def get_inputs() -> list[Tensor]:
    return [torch.randn(batch, heads, length, head_dim, dtype=torch.float16) for _ in range(3)]
