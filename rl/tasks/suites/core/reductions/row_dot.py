import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The dot product of each pair of rows."""

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return (x * y).sum(dim=1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(rows, columns)]
