import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Softmax over each row, whether rows are many and short or few and long."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.softmax(x, dim=1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
