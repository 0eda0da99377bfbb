import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """One step of SGD with Nesterov momentum and weight decay: the new weight and velocity."""

    def forward(self, weight: Tensor, grad: Tensor, velocity: Tensor) -> tuple[Tensor, Tensor]:
        grad = grad + 0.01 * weight
        velocity = 0.9 * velocity + grad
        return weight - 0.1 * (grad + 0.9 * velocity), velocity


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(rows, columns), torch.randn(rows, columns)]
