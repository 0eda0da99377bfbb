import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Moves each value 0.5 towards zero, and no further than zero."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.softshrink(x, 0.5)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
