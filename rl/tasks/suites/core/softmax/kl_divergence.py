import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """KL(p || q) for each pair of rows of logits."""

    def forward(self, p_logits: Tensor, q_logits: Tensor) -> Tensor:
        log_p, log_q = torch.log_softmax(p_logits, dim=1), torch.log_softmax(q_logits, dim=1)
        return (log_p.exp() * (log_p - log_q)).sum(dim=1)


def get_inputs() -> list[Tensor]:
    return [3 * torch.randn(rows, columns), 3 * torch.randn(rows, columns)]
