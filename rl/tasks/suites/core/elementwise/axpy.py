import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """alpha * x + y, where alpha is a Python number."""

    def forward(self, x: Tensor, y: Tensor, alpha: float) -> Tensor:
        return torch.add(y, x, alpha=alpha)


def get_inputs() -> list[Tensor | float]:
    return [torch.randn(rows, columns), torch.randn(rows, columns), 1.75]
