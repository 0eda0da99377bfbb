import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Softmax over the negated values of each row."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.softmin(x, dim=1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
