import torch
from torch import Tensor, nn

rows = 4096
columns = 2048


class Model(nn.Module):
    """The pointwise part of an LSTM cell: the new hidden state and cell state."""

    def forward(
        self, write: Tensor, forget: Tensor, candidate: Tensor, read: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor]:
        cell = torch.sigmoid(forget) * cell + torch.sigmoid(write) * torch.tanh(candidate)
        return torch.sigmoid(read) * torch.tanh(cell), cell


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns) for _ in range(5)]
