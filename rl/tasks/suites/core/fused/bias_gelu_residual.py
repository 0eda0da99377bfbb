import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Adds a bias, applies GELU, and adds the result to a residual stream."""

    def forward(self, x: Tensor, bias: Tensor, residual: Tensor) -> Tensor:
        return residual + nn.functional.gelu(x + bias)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(columns), torch.randn(rows, columns)]
