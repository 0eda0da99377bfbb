import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The sum of each row."""

    def forward(self, x: Tensor) -> Tensor:
        return x.sum(dim=1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
