import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The cross entropy of each row after its logits are bounded to 30."""

    def forward(self, logits: Tensor, label: Tensor) -> Tensor:
        return nn.functional.cross_entropy(30 * torch.tanh(logits / 30), label, reduction="none")


def get_inputs() -> list[Tensor]:
    return [10 * torch.randn(rows, columns), torch.randint(0, columns, (rows,))]
