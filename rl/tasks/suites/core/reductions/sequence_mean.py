import torch
from torch import Tensor, nn

batch = 32
length = 512
width = 1024


class Model(nn.Module):
    """Averages each sequence of vectors over its length."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean(dim=1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(batch, length, width)]
