import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """GELU in its tanh approximation."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.gelu(x, approximate="tanh")


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
