import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The mean Huber loss of each row."""

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return nn.functional.huber_loss(x, target, reduction="none").mean(dim=1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns) + torch.randn(rows, 1), torch.randn(rows, columns)]
