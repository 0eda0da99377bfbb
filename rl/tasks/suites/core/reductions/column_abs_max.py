import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The largest magnitude in each column."""

    def forward(self, x: Tensor) -> Tensor:
        return x.abs().amax(dim=0)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
