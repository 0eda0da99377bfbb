import torch
from torch import Tensor

rows = 4096
columns = 4096


class Model(torch.nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x / (x.abs().amax(dim=1, keepdim=True) + 1e-6)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
