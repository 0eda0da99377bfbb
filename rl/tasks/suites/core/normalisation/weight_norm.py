import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Gives each row of a weight matrix a length of its own."""

    def forward(self, direction: Tensor, length: Tensor) -> Tensor:
        return direction * (length / torch.linalg.vector_norm(direction, dim=1))[:, None]


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(rows)]
