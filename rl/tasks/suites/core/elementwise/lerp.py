import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Linear interpolation, with a weight for each element."""

    def forward(self, start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
        return torch.lerp(start, end, weight)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(rows, columns), torch.rand(rows, columns)]
