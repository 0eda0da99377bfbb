import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Bounds logits smoothly to the range from -30 to 30."""

    def forward(self, x: Tensor) -> Tensor:
        return 30 * torch.tanh(x / 30)


def get_inputs() -> list[Tensor]:
    return [20 * torch.randn(rows, columns)]
