import torch
from torch import Tensor, nn

batch = 16
length = 1024
width = 1024
vocabulary = 32000


class Model(nn.Module):
    """Looks up each token, scales it, and adds the embedding of its position."""

    def __init__(self, vocabulary: int, length: int, width: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(length, width)

    def forward(self, ids: Tensor) -> Tensor:
        return 8 * self.tokens(ids) + self.positions.weight


def get_inputs() -> list[Tensor]:
    return [torch.randint(0, vocabulary, (batch, length))]


def get_init_inputs() -> list[int]:
    return [vocabulary, length, width]
