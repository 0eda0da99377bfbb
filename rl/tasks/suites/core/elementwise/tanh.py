import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The hyperbolic tangent."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.tanh(x)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
