import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The mean of the kept values of each row; 0 where none is kept."""

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        return (x * keep).sum(dim=1) / keep.sum(dim=1).clamp(min=1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.rand(rows, columns) < 0.7]
