import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The gradient of each row's cross entropy with respect to its logits."""

    def forward(self, logits: Tensor, label: Tensor) -> Tensor:
        is_label = torch.arange(logits.shape[1], device=logits.device) == label[:, None]
        return torch.softmax(logits, dim=1) - is_label.to(logits.dtype)


def get_inputs() -> list[Tensor]:
    return [3 * torch.randn(rows, columns), torch.randint(0, columns, (rows,))]
