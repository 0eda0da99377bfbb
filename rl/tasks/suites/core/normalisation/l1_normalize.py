import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Scales each row so that its magnitudes add up to 1."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x, p=1, dim=1, eps=1e-12)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
