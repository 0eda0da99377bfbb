import torch
from torch import Tensor, nn

heads = 16
length = 1024


class Model(nn.Module):
    """Causal softmax with ALiBi: each head penalises distance by a slope of its own."""

    def forward(self, scores: Tensor, slopes: Tensor) -> Tensor:
        position = torch.arange(scores.shape[-1], device=scores.device)
        distance = position[:, None] - position[None, :]
        biased = scores - slopes[:, None, None] * distance
        return torch.softmax(biased.masked_fill(distance < 0, float("-inf")), dim=-1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(heads, length, length), 0.25 * torch.rand(heads)]
