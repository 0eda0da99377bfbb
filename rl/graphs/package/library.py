"""Makes a kernel an operator of `torch.library`, with autograd."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

Form = tuple[Sequence[int], Sequence[int], torch.dtype]  # shape, strides, type
Sources = Mapping[int, Sequence[int]]


class Operator:
    """Called as `plain` is: with tensors, and then the sizes that may change.

    `forms` gives those of the inputs and of the outputs from the sizes. `gradient` is a function,
    the inputs that it reads, the outputs whose gradients it takes, each with the inputs that it
    comes from, and the inputs whose it gives.
    """

    def __init__(
        self,
        name: str,
        kernel: Callable[..., Any],
        plain: Callable[..., Any],
        forms: Callable[..., tuple[list[Form], list[Form]]],
        sizes: Sequence[Sequence[int]],
        spans: Sequence[tuple[float, float] | None],
        gradient: tuple[Callable[..., Any], Sequence[int], Sources, Sequence[int]] | None,
        needs_tf32: bool = False,
    ) -> None:
        self.name, self.kernel, self.plain, self.forms = name, kernel, plain, forms
        self.sizes, self.spans, self.gradient, self.needs_tf32 = sizes, spans, gradient, needs_tf32
        self.count, results = map(len, forms(*sizes[0]))
        given = [f"Tensor x{at}" for at in range(self.count)]
        given += [f"SymInt n{at}" for at in range(len(sizes[0]))]
        schema = f"({', '.join(given)}) -> ({', '.join(['Tensor'] * results)})"
        # A second import of one package would otherwise replace the operators of the first.
        namespace, _, short = name.partition("::")
        namespace += "_" + re.sub(r"\W", "_", __package__ or "", flags=re.ASCII)
        operator = torch.library.custom_op(
            f"{namespace}::{short}", self._run, mutates_args=(), schema=schema
        )
        operator.register_fake(self._outline)
        if gradient:
            operator.register_autograd(self._backward, setup_context=self._keep)
        self.call = getattr(getattr(torch.ops, namespace), short).default

    def __call__(self, *given: Any) -> Any:
        wanted = torch.is_grad_enabled() and any(x.requires_grad for x in given[: self.count])
        return self.plain(*given) if wanted and not self.gradient else self.call(*given)

    def _run(self, *given: Any) -> Any:
        inputs, outputs = self.forms(*given[self.count :])
        tensors = [laid_out(x, form) for x, form in zip(given, inputs, strict=False)]
        # Triton launches on the current GPU, whichever holds the tensors.
        with torch.cuda.device(given[0].device) if given[0].is_cuda else contextlib.nullcontext():
            if self.needs_tf32 and torch.backends.cuda.matmul.fp32_precision != "tf32":
                results = as_tuple(self.plain(*tensors, *given[self.count :]))
            else:
                results = as_tuple(self.kernel(*tensors))
        results = tuple(laid_out(x, form) for x, form in zip(results, outputs, strict=True))
        return results if len(results) > 1 else results[0]

    def _outline(self, *given: Any) -> Any:
        forms = self.forms(*given[self.count :])[1]
        results = [given[0].new_empty_strided(*form[:2], dtype=form[2]) for form in forms]
        return tuple(results) if len(results) > 1 else results[0]

    def _keep(self, ctx: Any, inputs: Any, output: Any) -> None:
        assert self.gradient
        _, reads, follows, _ = self.gradient
        ctx.kept = range(self.count) if len(follows) > 1 else reads
        ctx.save_for_backward(*(inputs[at] for at in ctx.kept))
        ctx.set_materialize_grads(False)
        ctx.sizes = inputs[self.count :]
        ctx.live = [at for at in follows if any(inputs[x].requires_grad for x in follows[at])]
        ctx.mark_non_differentiable(
            *(x for at, x in enumerate(as_tuple(output)) if at not in ctx.live)
        )

    def _backward(self, ctx: Any, *seeds: Any) -> tuple[Tensor | None, ...]:
        assert self.gradient
        function, reads, follows, gives = self.gradient
        kept = dict(zip(ctx.kept, ctx.saved_tensors, strict=True))
        found: Any = [None] * len(gives)
        used, again = [at for at in ctx.live if seeds[at] is not None], torch.is_grad_enabled()
        if used and used == ctx.live and not again:
            # The others reach only inputs that want no gradient.
            forms, like = self.forms(*ctx.sizes)[1], seeds[used[0]]
            given = [
                seeds[at] if at in used else like.new_zeros(forms[at][0], dtype=forms[at][2])
                for at in follows
            ]
            found = function(*(kept[at] for at in reads), *given, *ctx.sizes)
        elif used:
            # Zeros for an unused output would give zeros or NaN where PyTorch gives no gradient.
            # And `function` may hold an operator with no derivative, such as SiLU's backward.
            for at, (shape, _, dtype) in enumerate(self.forms(*ctx.sizes)[0]):
                if at not in kept:  # No gradient depends on its values.
                    zeros = seeds[used[0]].new_zeros(shape, dtype=dtype)
                    kept[at] = zeros.requires_grad_(ctx.needs_input_grad[at])
            with torch.enable_grad():
                inputs = [kept[at].view_as(kept[at]) for at in range(self.count)]
                results = as_tuple(self.plain(*inputs, *ctx.sizes))
            gives = [at for at in gives if inputs[at].requires_grad]
            used = [at for at in used if results[at].requires_grad]
            found = torch.autograd.grad(
                [results[at] for at in used],
                [inputs[at] for at in gives],
                [seeds[at] for at in used],
                create_graph=again,
                allow_unused=True,
            )
        by_place = dict(zip(gives, as_tuple(found), strict=True))
        return tuple(by_place.get(at) for at in range(self.count + len(ctx.sizes)))


def as_tuple(results: Any) -> tuple[Any, ...]:
    return (results,) if isinstance(results, Tensor) else tuple(results)


def has_strides(tensor: Tensor, strides: Sequence[int]) -> bool:
    steps = zip(tensor.shape, strides, tensor.stride(), strict=True)
    return tensor.stride() == tuple(strides) or all(n == 1 or a == b for n, a, b in steps)


def laid_out(tensor: Tensor, form: Form) -> Tensor:
    """With the strides and the alignment that were verified, by a copy if need be."""
    shape, strides, _ = form
    if has_strides(tensor, strides) and not tensor.data_ptr() % 16:
        return tensor if tensor.stride() == tuple(strides) else tensor.as_strided(shape, strides)
    copy = tensor.new_empty_strided(shape, strides)
    once = tuple(slice(None if step else 1) for step in strides)
    copy[once].copy_(tensor[once])
    return copy
