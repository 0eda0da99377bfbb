import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The running sum along each row."""

    def forward(self, x: Tensor) -> Tensor:
        return x.cumsum(dim=1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
