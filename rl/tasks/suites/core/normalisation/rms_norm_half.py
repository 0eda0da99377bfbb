import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """RMS normalisation of half-precision rows, computed in float32."""

    def forward(self, x: Tensor, weight: Tensor) -> Tensor:
        return nn.functional.rms_norm(x, weight.shape, weight, eps=1e-6)


def get_inputs() -> list[Tensor]:
    return [
        3 * torch.randn(rows, columns, dtype=torch.float16),
        torch.randn(columns, dtype=torch.float16),
    ]
