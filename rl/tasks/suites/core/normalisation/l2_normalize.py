import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Scales each row to a Euclidean length of 1."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x, dim=1, eps=1e-12)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
