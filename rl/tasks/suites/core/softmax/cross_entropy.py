import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The cross entropy of each row of logits against its label."""

    def forward(self, logits: Tensor, label: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits, label, reduction="none")


def get_inputs() -> list[Tensor]:
    return [3 * torch.randn(rows, columns), torch.randint(0, columns, (rows,))]
