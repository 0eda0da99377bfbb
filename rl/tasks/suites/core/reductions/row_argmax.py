import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Where each row first reaches its largest value."""

    def forward(self, x: Tensor) -> Tensor:
        return x.argmax(dim=1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
