import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The sum of two tensors."""

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return x + y


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(rows, columns)]
