import dataclasses
import random
from fractions import Fraction
from typing import Any

import numpy as np
import pytest
import torch
from torch import nn

from rl.graphs.flatten import Untraceable, flatten
from rl.graphs.package.guard import modules_in, setting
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


@dataclasses.dataclass(slots=True)
class Settings:
    scale: Any = 2.0
    unread: int = 0


def scaling(by):
    return lambda x: x * by


def holding(value, deed):
    model = Doing(deed)
    model.held = value
    return model


def relies_on(model, change):
    recorded = settings_read(model, {"x": torch.ones(3)}, gradients=True)
    change(model)
    pairs = zip(modules_in(model), recorded, strict=True)
    return any(setting(each, x) != value for each, own in pairs for x, value in own.items())


@pytest.mark.parametrize(
    ("old", "new", "deed"),
    [
        (Settings(), Settings(3.0), lambda m, x: x * m.held.scale),
        (Settings(Settings()), Settings(Settings(3)), lambda m, x: x * m.held.scale.scale),
        ([{"a": Settings([1])}], [{"a": Settings([2])}], lambda m, x: x * m.held[0]["a"].scale[0]),
        (np.ones(2), np.zeros(2), lambda m, x: x * float(m.held[0])),
        (slice(0, 1), slice(1, 2), lambda m, x: x[m.held]),
        (scaling(2), scaling(3), lambda m, x: m.held(x)),
        (Fraction(1).__mul__, Fraction(1).__add__, lambda m, x: x * int(m.held(2))),
        (torch.ones(2), torch.ones(5), lambda m, x: x * len(m.held)),
        (nn.Tanh(), type("Tanh", (nn.Sigmoid,), {})(), lambda m, x: m.held(x)),
        (None, nn.Parameter(torch.ones(1)), lambda m, x: x * len(list(m.parameters()))),
    ],
)
def test_a_change_to_what_a_call_reads_is_noticed(old, new, deed):
    assert not relies_on(holding(old, deed), lambda _: None)
    assert relies_on(holding(old, deed), lambda m: setattr(m, "held", new))


def test_what_a_call_looks_for_counts_and_what_it_does_not_read_does_not():
    model = holding(Settings(), lambda m, x: x * m.held.scale * hasattr(m, "more"))
    assert not relies_on(model, lambda m: setattr(m.held, "unread", 1))
    assert relies_on(model, lambda m: setattr(m, "more", None))


def test_a_call_that_fills_a_list_of_the_callers_is_refused():
    model = Doing(lambda m, x: x.append(x[0] * 2) or x[0])
    with pytest.raises(Untraceable, match="changes a list"):
        settings_read(model, {"x": [torch.ones(3)]}, gradients=True)
