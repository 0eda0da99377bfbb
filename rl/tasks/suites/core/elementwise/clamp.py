import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Limits each value to the range from -0.5 to 1.5."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.clamp(x, -0.5, 1.5)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
