import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """A GELU gate."""

    def forward(self, gate: Tensor, up: Tensor) -> Tensor:
        return nn.functional.gelu(gate) * up


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(rows, columns)]
