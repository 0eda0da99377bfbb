import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Turns 8-bit integers into floats, with a scale for each row."""

    def forward(self, values: Tensor, scale: Tensor) -> Tensor:
        return values * scale[:, None]


def get_inputs() -> list[Tensor]:
    return [torch.randint(-128, 128, (rows, columns), dtype=torch.int8), torch.rand(rows) + 0.5]
