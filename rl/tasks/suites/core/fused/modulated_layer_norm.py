import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Layer normalisation with a scale and shift for each element, as in diffusion models."""

    def forward(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return nn.functional.layer_norm(x, x.shape[1:], eps=1e-5) * (1 + scale) + shift


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(rows, columns), torch.randn(rows, columns)]
