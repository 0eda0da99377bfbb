import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The entropy of the distribution that each row of logits defines."""

    def forward(self, logits: Tensor) -> Tensor:
        logprobs = torch.log_softmax(logits, dim=1)
        return -(logprobs.exp() * logprobs).sum(dim=1)


def get_inputs() -> list[Tensor]:
    return [3 * torch.randn(rows, columns)]
