import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Maps each row onto the range from 0 to 1."""

    def forward(self, x: Tensor) -> Tensor:
        low, high = torch.aminmax(x, dim=1, keepdim=True)
        return (x - low) / (high - low + 1e-6)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
