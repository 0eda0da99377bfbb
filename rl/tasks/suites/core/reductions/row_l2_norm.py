import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The Euclidean length of each row."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.linalg.vector_norm(x, dim=1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns) * (torch.rand(rows, 1) + 0.5)]
