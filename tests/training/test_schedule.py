import pytest
import torch

from rl.config.training import TrainerConfig
from rl.training.schedule import learning_rate


def rates(steps, **settings):
    config = TrainerConfig(learning_rate=1.0, **settings)
    return [learning_rate(config, step, steps) for step in range(1, steps + 1)]


def test_the_warm_up_never_wastes_a_step_on_a_rate_of_zero():
    assert rates(6, warmup_steps=4) == [0.25, 0.5, 0.75, 1.0, 1.0, 1.0]


def test_linear_decay_ends_at_its_floor():
    found = rates(5, schedule="linear", warmup_steps=2, final_rate_fraction=0.1)
    assert found == pytest.approx([0.5, 1.0, 0.7, 0.4, 0.1])


def test_cosine_decay_matches_pytorchs():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    theirs = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=9, eta_min=0.1)
    for rate in rates(10, schedule="cosine"):
        assert rate == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()


def test_a_run_of_one_step_uses_the_peak_rate():
    assert rates(1, schedule="cosine") == [1.0]
