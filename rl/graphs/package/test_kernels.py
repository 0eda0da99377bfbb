"""Checks each kernel and its gradient against PyTorch, at every size that it was verified at.

Run it with pytest, or as `python -m PACKAGE.test_kernels`.
"""

import importlib
from typing import Any

import torch
from torch import Tensor, nn

from rl.graphs.package.checking import expect, observe
from rl.graphs.package.guard import devices_named
from rl.graphs.package.library import Form, Operator, laid_out


class _Calling(nn.Module):
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.forward = function


def _drawn(form: Form, span: Any, device: torch.device) -> Tensor:
    x = torch.empty(tuple(form[0]), dtype=form[2], device=device)
    if x.is_floating_point():
        return laid_out(x.uniform_(*span) if span else x.normal_(), form)
    low, high = span or (0, 1)
    return laid_out(x.random_(int(low), int(high) + 1), form)


def complaint_about(operator: Operator, device: torch.device) -> str | None:
    for sizes in operator.sizes:
        torch.manual_seed(0)
        pairs = zip(operator.forms(*sizes)[0], operator.spans, strict=True)
        given = [*(_drawn(form, span, device) for form, span in pairs), *sizes]
        gradients = operator.gradient is not None
        fixed = [at for at in range(operator.count) if gradients and at not in operator.gradient[3]]  # type: ignore[index]

        def through(function: Any, fixed: list[int] = fixed) -> nn.Module:
            return _Calling(
                lambda *xs: function(*(x.detach() if at in fixed else x for at, x in enumerate(xs)))
            )

        expected = expect(through(operator.plain), given, {}, gradients)
        if complaint := expected.complaint(*observe(through(operator), given, {}, gradients)):
            return f"{operator.name}: {complaint}"
    return None


def test_kernels_match_pytorch() -> None:
    written = importlib.import_module(".operators", __package__)
    devices = devices_named(written.DEVICE)
    assert devices, f"This needs {written.DEVICE.replace('cpu', 'TRITON_INTERPRET=1')}."
    torch.backends.cuda.matmul.allow_tf32 = written.ALLOW_TF32
    for operator in written.OPERATORS:
        complaint = complaint_about(operator, devices[0])
        assert complaint is None, complaint


if __name__ == "__main__":
    test_kernels_match_pytorch()
    print("Every kernel matches PyTorch.")
