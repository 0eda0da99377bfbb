import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Subtracts from each row its mean."""

    def forward(self, x: Tensor) -> Tensor:
        return x - x.mean(dim=1, keepdim=True)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns) * (torch.rand(rows, 1) + 0.5) + torch.randn(rows, 1)]
