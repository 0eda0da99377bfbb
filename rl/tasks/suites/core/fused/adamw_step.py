import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """One step of AdamW without bias correction: the new weight and both moments."""

    def forward(
        self, weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        mean = 0.9 * mean + 0.1 * grad
        square = 0.95 * square + 0.05 * grad * grad
        return 0.99 * weight - 0.1 * mean / (square.sqrt() + 1e-8), mean, square


def get_inputs() -> list[Tensor]:
    weight, grad, mean = (torch.randn(rows, columns) for _ in range(3))
    return [weight, grad, mean, torch.rand(rows, columns) + 0.1]
