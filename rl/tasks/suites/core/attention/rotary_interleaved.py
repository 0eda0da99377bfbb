import torch
from torch import Tensor, nn

batch = 4
heads = 32
length = 1024
head_dim = 128


class Model(nn.Module):
    """Rotary position embedding that pairs neighbouring elements."""

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        real, imaginary = x[..., 0::2], x[..., 1::2]
        rotated = [real * cos - imaginary * sin, real * sin + imaginary * cos]
        return torch.stack(rotated, dim=-1).flatten(-2)


def get_inputs() -> list[Tensor]:
    angles = torch.arange(length)[:, None] * 10000 ** -torch.linspace(0, 1, head_dim // 2)
    return [torch.randn(batch, heads, length, head_dim), angles.cos(), angles.sin()]
