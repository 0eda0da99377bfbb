import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The gradient of softmax with respect to its input, given its output."""

    def forward(self, probs: Tensor, grad: Tensor) -> Tensor:
        return probs * (grad - (grad * probs).sum(dim=1, keepdim=True))


def get_inputs() -> list[Tensor]:
    return [torch.softmax(3 * torch.randn(rows, columns), dim=1), torch.randn(rows, columns)]
