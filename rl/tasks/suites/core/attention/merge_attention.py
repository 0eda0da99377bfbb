import torch
from torch import Tensor, nn

batch = 4
heads = 32
length = 1024
head_dim = 128


class Model(nn.Module):
    """Joins attention over two sets of keys, given each part's log-sum-exp of scores."""

    def forward(
        self, first: Tensor, first_lse: Tensor, second: Tensor, second_lse: Tensor
    ) -> Tensor:
        share = torch.sigmoid(first_lse - second_lse)[..., None]
        return share * first + (1 - share) * second


def get_inputs() -> list[Tensor]:
    first, second = (torch.randn(batch, heads, length, head_dim) for _ in range(2))
    first_lse, second_lse = (2 * torch.randn(batch, heads, length) for _ in range(2))
    return [first, first_lse, second, second_lse]
