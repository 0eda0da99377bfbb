import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The logarithm of the sum of exponentials of each row, without overflow."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.logsumexp(x, dim=1)


def get_inputs() -> list[Tensor]:
    return [4 * torch.randn(rows, columns)]
