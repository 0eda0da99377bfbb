import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Batch normalisation of each column with given statistics."""

    def forward(
        self, x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        return nn.functional.batch_norm(x, mean, variance, weight, bias, training=False, eps=1e-5)


def get_inputs() -> list[Tensor]:
    mean, variance = torch.randn(columns), torch.rand(columns) + 0.5
    return [torch.randn(rows, columns), mean, variance, torch.randn(columns), torch.randn(columns)]
