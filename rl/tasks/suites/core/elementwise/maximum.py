import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The larger of two tensors, element by element."""

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.maximum(x, y)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(rows, columns)]
