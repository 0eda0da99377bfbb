import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Softmax over half-precision rows, computed in float32."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.softmax(x, dim=1)


def get_inputs() -> list[Tensor]:
    return [3 * torch.randn(rows, columns, dtype=torch.float16)]
