import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Softmax over each row at a temperature, which is a Python number."""

    def forward(self, x: Tensor, temperature: float) -> Tensor:
        return torch.softmax(x / temperature, dim=1)


def get_inputs() -> list[Tensor | float]:
    return [torch.randn(rows, columns), 0.7]
