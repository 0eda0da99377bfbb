import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The Gray code of each integer."""

    def forward(self, x: Tensor) -> Tensor:
        return x ^ (x >> 1)


def get_inputs() -> list[Tensor]:
    return [torch.randint(0, 2**31, (rows, columns), dtype=torch.int32)]
