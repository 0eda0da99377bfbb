"""Where no kernel was verified, whatever it is given. Every guard is written out with this."""

import torch
from torch.nn.modules import module as hooks


def unverified_context() -> str | None:
    forward = len(hooks._global_forward_hooks) + len(hooks._global_forward_pre_hooks)
    if forward + len(hooks._global_backward_hooks) + len(hooks._global_backward_pre_hooks):
        return "with hooks on all modules"
    if torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"):
        return "under autocast"
    if torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return "under torch.func or with forward-mode gradients"
    return "under torch.jit.trace" if torch.jit.is_tracing() else None
