import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """How many values of each row are above zero."""

    def forward(self, x: Tensor) -> Tensor:
        return (x > 0).sum(dim=1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
