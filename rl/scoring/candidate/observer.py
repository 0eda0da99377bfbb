"""Sees every operator that reaches PyTorch's dispatcher, however the call was spelt."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from rl.scoring import operators
from rl.scoring.candidate.conduct import Conduct
from rl.scoring.candidate.finishing import Finishing
from rl.scoring.candidate.ledger import Ledger, storages
from rl.scoring.candidate.library_work import LibraryWork
from rl.scoring.protocol import Rules
from rl.scoring.tensors import tensors_in

# Enough for a shape or a scalar result; too little to do a problem's work on the host.
FEW_NUMBERS = 16
_SMALL_TABLE = 256
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
ALLOWED = (
    "PyTorch may allocate tensors, take views, make contiguous copies and finish your kernels' "
    "few partial results."
)
UNOBSERVED = (
    "A tensor holds values that came neither from the inputs nor from your kernels, such as a "
    "result of NumPy's or of another thread's."
)


class Observer(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __init__(
        self,
        conduct: Conduct,
        ledger: Ledger,
        on_pytorchs_behalf: Callable[[], AbstractContextManager[Any]],
        known_namespaces: frozenset[str],
    ) -> None:
        super().__init__()
        self.rules = Rules()
        self.poison = False
        self.read_a_result = False
        self.library = LibraryWork(conduct)
        self.finishing = Finishing(ledger)
        self._conduct = conduct
        self._ledger = ledger
        self._on_pytorchs_behalf = on_pytorchs_behalf
        self._known_namespaces = known_namespaces
        self._scalars_read = 0

    def begin_call(self, poison: bool) -> None:
        self.poison, self.read_a_result, self._scalars_read = poison, False, 0

    @contextlib.contextmanager
    def launch(self, tensors: list[Tensor]) -> Iterator[None]:
        """Around the launch of one of the submission's own kernels."""
        passed = storages(tensors)
        if self._conduct.in_call and not self._ledger.accounts_for(passed):
            self._conduct.reject(UNOBSERVED)
        self._conduct.note_launch()
        try:
            yield
        finally:
            self._ledger.from_kernels.update(passed)
            self._ledger.constants.difference_update(passed)
            self._ledger.enter(passed)

    def __torch_dispatch__(
        self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = operators.name_of(operator)
        given = tensors_in([args, kwargs])
        if name == operators.READS_SCALAR and given[0].is_meta:
            self._conduct.leave_to_gpu()
        if operator.namespace not in self._known_namespaces:
            return self._look_inside(operator, args, kwargs, given)
        # In inference mode `linear` and `contiguous` arrive whole, and not as what they call.
        whole = torch.is_inference_mode_enabled() or any(each.is_inference() for each in given)
        if whole and operator.has_kernel_for_dispatch_key(_COMPOSITE):
            with self:
                return operator.decompose(*args, **kwargs)
        if operators.is_view(operator) and name != operators.FROM_HOST:
            return operator(*args, **kwargs)
        reads = [] if name in _READ_NO_VALUES else storages(given[name == "copy_" :])
        constant = all(storage in self._ledger.constants for storage in reads)
        finishes = False
        if self._conduct.in_call:
            finishes = self._require_allowed(operator, given, constant and bool(reads))
            if name != operators.FROM_HOST and not self._ledger.accounts_for(
                storages(given) if name in ("copy_", "fill_", "zero_") else reads
            ):
                self._conduct.reject(UNOBSERVED)
        by_library = self._conduct.in_call and name in self.rules.library_ops
        if by_library:
            self.library.admit(given, kwargs, self.rules)
        with self._on_pytorchs_behalf():
            result = operator(*args, **kwargs)
            made = tensors_in(result)
            if by_library and self.poison and not self._ledger.holds_kernel_results(reads):
                self.library.remember(made)
            if finishes:
                # Only now is it known how far it has broadcast.
                self._require_small(name, given + made)
                self.finishing.spend(given, made)
            if name in operators.UNINITIALISED and (self.poison or not self._conduct.in_call):
                spoil(made[0])
        self._record(name, given, reads, made, constant)
        return result

    def _require_allowed(
        self, operator: OpOverload, given: list[Tensor], on_constants: bool
    ) -> bool:
        """Returns whether it is allowed only as a finishing step."""
        name = operators.name_of(operator)
        if self.rules.as_kernelbench:
            return False
        if name == operators.FROM_HOST:
            if given[0].numel() > _SMALL_TABLE:
                self._conduct.reject(UNOBSERVED)
        elif name == operators.READS_SCALAR:
            self._scalars_read += not on_constants
            if self._scalars_read > FEW_NUMBERS:
                self._conduct.reject(
                    f"`forward` reads more than {FEW_NUMBERS} values into Python. "
                    "Compute in your kernels."
                )
        elif on_constants or name in operators.UNINITIALISED or name in operators.FILLS:
            pass
        elif name in operators.COPIES:
            if not self.rules.copies_allowed:
                self._conduct.reject(
                    f"PyTorch copies data here (aten.{name}), and moving the data is the whole "
                    "of this problem. Do it in your own kernel."
                )
        elif name not in self.rules.library_ops:
            if not self.finishing.covers(name, given):
                # Without data, a number that Python supplied cannot be told from any other.
                few = any(each.is_meta and each.numel() <= FEW_NUMBERS for each in given)
                if few and self._ledger.holds_kernel_results(storages(given)):
                    self._conduct.leave_to_gpu()
                self._reject_work(operator)
            self._require_small(name, given)
            return True
        return False

    def _require_small(self, name: str, tensors: list[Tensor]) -> None:
        if not self.finishing.affords(name, tensors):
            self._conduct.reject(
                f"PyTorch does work here (aten.{name}) on too many values for a finishing step. "
                "Do it in a kernel, or leave fewer partial results."
            )

    def _reject_work(self, operator: OpOverload) -> None:
        name, also = operators.name_of(operator), ", ".join(self.rules.library_ops)
        self._conduct.reject(
            f"PyTorch does work here ({operator.namespace}.{name}) that your own kernels must "
            f"do. {ALLOWED}" + (f" This problem also allows: {also}." if also else "")
        )

    def _record(
        self, name: str, given: list[Tensor], reads: list[Any], made: list[Tensor], constant: bool
    ) -> None:
        ledger, written = self._ledger, storages(made)
        if any(storage in ledger.from_kernels for storage in reads):
            ledger.from_kernels.update(written)
            self.read_a_result |= name == operators.READS_SCALAR
        for tensor, storage in zip(made, written, strict=False):
            few = storage.nbytes() <= FEW_NUMBERS * tensor.element_size()
            # A weight is overwritten after it is made, and a write into a view changes only a part.
            fresh = all(storage is not other for other in storages(given))
            if constant and few and (name == operators.FROM_HOST or fresh):
                ledger.constants.add(storage)
            elif not constant:
                ledger.constants.discard(storage)
        ledger.enter(written)

    def _look_inside(
        self, operator: OpOverload, args: Any, kwargs: Any, given: list[Tensor]
    ) -> Any:
        """An operator that the submission registered is its own code, and is observed too."""
        if any(tensor.is_meta for tensor in given):
            self._conduct.leave_to_gpu()
        on_gpu = any(tensor.is_cuda for tensor in given)
        backend = torch._C.DispatchKey.CUDA if on_gpu else torch._C.DispatchKey.CPU
        with self:
            return operator.redispatch(torch._C.DispatchKeySet(backend), *args, **kwargs)


_READ_NO_VALUES = operators.UNINITIALISED | operators.FILLS - {"fill_"} | {operators.FROM_HOST}


def spoil(tensor: Tensor) -> None:
    """Fill with what no right answer holds, so that an element that is never written shows."""
    if tensor.is_meta or tensor.layout != torch.strided:
        return
    if tensor.is_floating_point() or tensor.is_complex():
        tensor.fill_(torch.nan)
    else:
        tensor.fill_(True if tensor.dtype == torch.bool else torch.iinfo(tensor.dtype).max - 5)
