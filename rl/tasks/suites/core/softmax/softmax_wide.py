import torch
from torch import Tensor, nn

rows = 256
columns = 128256


class Model(nn.Module):
    """Softmax over rows as long as a vocabulary."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.softmax(x, dim=1)


def get_inputs() -> list[Tensor]:
    return [3 * torch.randn(rows, columns)]
