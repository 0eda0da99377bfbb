import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """x * tanh(softplus(x))."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.mish(x)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
