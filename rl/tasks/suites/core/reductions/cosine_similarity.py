import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The cosine of the angle between each pair of rows."""

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return nn.functional.cosine_similarity(x, y, dim=1, eps=1e-8)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(rows, columns)]
