import torch
from torch import Tensor, nn

heads = 16
length = 1024


class Model(nn.Module):
    """Softmax over attention scores, where no query sees a later key."""

    def forward(self, scores: Tensor) -> Tensor:
        position = torch.arange(scores.shape[-1], device=scores.device)
        distance = position[:, None] - position[None, :]
        return torch.softmax(scores.masked_fill(distance < 0, float("-inf")), dim=-1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(heads, length, length)]
