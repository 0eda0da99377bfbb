import torch

from rl.config.training import TrainerConfig
from rl.training.optimiser import Optimiser


def test_it_steps_as_torchs_adamw_does_with_clipping():
    torch.manual_seed(0)
    ours = {name: torch.randn(5, 3, requires_grad=True) for name in "ab"}
    theirs = [weight.detach().clone().requires_grad_() for weight in ours.values()]
    optimiser = Optimiser(ours, TrainerConfig(betas=(0.8, 0.9), weight_decay=0.1))
    plain = torch.optim.AdamW(theirs, lr=0.05, betas=(0.8, 0.9), weight_decay=0.1)
    for scale in (10.0, 0.01, 1.0):
        for weight, twin in zip(ours.values(), theirs, strict=True):
            weight.grad = torch.randn(5, 3) * scale
            twin.grad = weight.grad.clone()
        optimiser.step(0.05, optimiser.gradient_norm())
        torch.nn.utils.clip_grad_norm_(theirs, 1.0)
        plain.step()
        torch.testing.assert_close(list(ours.values()), theirs)
