import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """x where the condition holds, and y elsewhere."""

    def forward(self, x: Tensor, y: Tensor, condition: Tensor) -> Tensor:
        return torch.where(condition, x, y)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(rows, columns), torch.rand(rows, columns) < 0.5]
