"""The small steps that PyTorch may take on what a submission's kernels have left."""

from weakref import WeakSet

from torch import Tensor, UntypedStorage

from rl.scoring import operators
from rl.scoring.candidate.ledger import Ledger, storages
from rl.scoring.protocol import Allowance


class Finishing:
    """A kernel that only copies leaves as much to do as there was, so the size tells the two apart.
    It is added up over the call, or the work could be done in pieces."""

    def __init__(self, ledger: Ledger) -> None:
        self.allowance = Allowance()
        self.own: WeakSet[UntypedStorage] = WeakSet()
        """The state that `forward` must update, and the results of earlier steps."""
        self._ledger = ledger
        self._spent = 0

    def begin_call(self, state: list[Tensor]) -> None:
        self.own, self._spent = WeakSet(storages(state)), 0

    def covers(self, name: str, given: list[Tensor]) -> bool:
        ledger = self._ledger
        operands = [each for each in storages(given) if each not in ledger.constants]
        return (
            bool(operands)
            and not operators.uses_tensor_cores(name)
            and all(each in self.own or ledger.holds_kernel_results([each]) for each in operands)
        )

    def affords(self, name: str, tensors: list[Tensor]) -> bool:
        size = max(tensor.numel() for tensor in tensors)
        small = operators.reduces(name) or size <= self.allowance.each
        return small and self._spent + size <= self.allowance.total

    def spend(self, given: list[Tensor], made: list[Tensor]) -> None:
        self._spent += max(tensor.numel() for tensor in (*given, *made))
        self.own.update(storages(made))
