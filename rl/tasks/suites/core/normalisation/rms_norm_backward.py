import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The gradient of RMS normalisation with respect to its input."""

    def forward(self, x: Tensor, weight: Tensor, grad: Tensor) -> Tensor:
        inverse = torch.rsqrt((x * x).mean(dim=1, keepdim=True) + 1e-6)
        normed, scaled = x * inverse, grad * weight
        return inverse * (scaled - normed * (scaled * normed).mean(dim=1, keepdim=True))


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(columns), torch.randn(rows, columns)]
