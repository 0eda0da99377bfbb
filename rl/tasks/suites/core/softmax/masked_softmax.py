import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Softmax over the kept values of each row. The others get 0."""

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        return torch.softmax(x.masked_fill(~keep, float("-inf")), dim=1)


def get_inputs() -> list[Tensor]:
    keep = torch.rand(rows, columns) < 0.7
    keep[:, 0] = True
    return [torch.randn(rows, columns), keep]
