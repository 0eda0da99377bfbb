import torch
from torch import Tensor, nn

batch = 16
heads = 16
context = 1024
head_dim = 128


class Model(nn.Module):
    """One new query for each sequence, over a cache that is filled to its own length."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
        filled = torch.arange(k.shape[-2], device=k.device) < lengths[:, None]
        return nn.functional.scaled_dot_product_attention(
            q, k, v, attn_mask=filled[:, None, None, :]
        )


def get_inputs() -> list[Tensor]:
    q = torch.randn(batch, heads, 1, head_dim, dtype=torch.float16)
    k, v = (torch.randn(batch, heads, context, head_dim, dtype=torch.float16) for _ in range(2))
    return [q, k, v, torch.randint(1, context + 1, (batch,), dtype=torch.int32)]
