import torch
from torch import Tensor, nn

batch = 4
heads = 32
length = 1024
head_dim = 128


class Model(nn.Module):
    """Rotary position embedding that pairs the two halves of each head."""

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        real, imaginary = x.chunk(2, dim=-1)
        return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1)


def get_inputs() -> list[Tensor]:
    angles = torch.arange(length)[:, None] * 10000 ** -torch.linspace(0, 1, head_dim // 2)
    return [torch.randn(batch, heads, length, head_dim), angles.cos(), angles.sin()]
