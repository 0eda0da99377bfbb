"""AdamW on each rank's own part of the weights.

Through DTensor, torch 2.11 keeps a few objects for each parameter at every step, for ever.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from rl.config.training import TrainerConfig
from rl.training.tensor_parallel import local, whole


class Optimiser:
    def __init__(self, weights: Mapping[str, Tensor], settings: TrainerConfig) -> None:
        self._weights, self._settings = weights, settings
        self._moments: dict[str, dict[str, Tensor]] = {}

    def moments(self, name: str) -> dict[str, Tensor]:
        """The live tensors, sharded like their weight."""
        if name not in self._moments:
            weight = self._weights[name]
            self._moments[name] = {
                "step": torch.zeros((), device=weight.device),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
        return self._moments[name]

    def gradient_norm(self) -> float:
        """Collective. Experts may lie on a mesh of their own, and no operation spans two."""
        by_mesh = defaultdict(list)
        for gradient in self._gradients():
            by_mesh[getattr(gradient, "device_mesh", None)].append(gradient)
        norms = (torch.nn.utils.get_total_norm(gradients) for gradients in by_mesh.values())
        return math.hypot(*(whole(norm).item() for norm in norms))

    @torch.no_grad()
    def step(self, rate: float, gradient_norm: float) -> None:
        settings, gradients = self._settings, [local(each) for each in self._gradients()]
        if (scale := settings.max_grad_norm / (gradient_norm + 1e-6)) < 1:
            torch._foreach_mul_(gradients, scale)
        means, squares, steps = (
            [local(self.moments(name)[key]) for name in self._weights]
            for key in ("exp_avg", "exp_avg_sq", "step")
        )
        adamw(
            [local(weight) for weight in self._weights.values()],
            *(gradients, means, squares, [], steps),
            fused=True,
            amsgrad=False,
            beta1=settings.betas[0],
            beta2=settings.betas[1],
            lr=rate,
            weight_decay=settings.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def forget_gradients(self) -> None:
        for weight in self._weights.values():
            weight.grad = None

    def _gradients(self) -> list[Tensor]:
        gradients = [weight.grad for weight in self._weights.values() if weight.grad is not None]
        assert len(gradients) == len(self._weights)
        return gradients
