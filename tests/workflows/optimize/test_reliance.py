import random

import numpy as np
import pytest
import torch
from torch import nn

from rl.graphs.flatten import Untraceable, flatten
from rl.workflows.optimize.reliance import settings_read


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, slope):
        return slope.clamp(-10, 10)


class Doing(nn.Module):
    def __init__(self, deed):
        super().__init__()
        self.deed, self._step, self.aux = deed, 0, torch.zeros(())
        self.seen, self.tables = {}, [torch.ones(3)]

    def forward(self, x):
        result = self.deed(self, x)
        return result if torch.is_tensor(result) else x + 1


@pytest.mark.parametrize(
    ("deed", "words"),
    [
        (lambda m, x: setattr(m, "aux", x.mean()), "attribute `aux`"),
        (lambda m, x: setattr(m, "_step", m._step + 1), "attribute `_step`"),
        (lambda m, x: m.seen.update(y=x), "attribute `seen`"),
        (lambda m, x: random.random(), "random numbers"),
        (lambda m, x: np.random.rand(), "random numbers"),
        (lambda m, x: Clipped.apply(x).exp(), "ClippedBackward"),
        (lambda m, x: x.register_hook(torch.neg), "hook on a tensor"),
    ],
)
def test_a_call_that_does_more_than_its_graph_is_refused(deed, words):
    with pytest.raises(Untraceable, match=words):
        settings_read(Doing(deed), {"x": torch.ones(3)}, gradients=True)


def test_a_tensor_that_could_change_unseen_is_not_baked_in():
    with pytest.raises(Untraceable, match="Make it a buffer"):
        flatten(Doing(lambda m, x: x * m.tables[0]), torch.ones(3))
    assert flatten(Doing(lambda m, x: x * torch.tensor([1.0, 2, 3])), torch.ones(3)).nodes


def test_pytorchs_own_bookkeeping_is_no_change():
    [settings] = settings_read(nn.LSTM(3, 4), {"input": torch.ones(2, 3)}, gradients=True)
    assert settings["hidden_size"] == 4
