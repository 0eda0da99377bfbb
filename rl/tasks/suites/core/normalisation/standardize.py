import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Gives each row a mean of 0 and a variance of 1."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.layer_norm(x, x.shape[1:], eps=1e-5)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns) * (torch.rand(rows, 1) + 0.5) + torch.randn(rows, 1)]
