import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Batch normalisation of each column with the statistics of the batch."""

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return nn.functional.batch_norm(x, None, None, weight, bias, training=True, eps=1e-5)


def get_inputs() -> list[Tensor]:
    return [
        2 * torch.randn(rows, columns) + torch.randn(columns),
        torch.randn(columns),
        torch.randn(columns),
    ]
