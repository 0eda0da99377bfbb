"""Keeps the library calls that a problem allows to the work that the baseline gets from them."""

from typing import Any

import torch
from torch import Tensor

from rl.scoring.candidate.conduct import Conduct
from rl.scoring.conditions import set_matmul_precision
from rl.scoring.protocol import Rules

NARROW_PRODUCT = (
    "A matrix product takes operands of less than 32 bits, and this problem's are float32. "
    "Keep the precision of the inputs."
)


class LibraryWork:
    def __init__(self, conduct: Conduct) -> None:
        self._conduct = conduct
        self._results: list[Tensor] = []

    def admit(self, given: list[Tensor], options: dict[str, Any], rules: Rules) -> None:
        if any(options.get(name, 1) != 1 for name in ("alpha", "beta")):
            self._conduct.reject("`alpha` and `beta` have the library scale. Do that in a kernel.")
        narrow = any(each.is_floating_point() and each.itemsize < 4 for each in given)
        if narrow and not rules.narrow_products:
            self._conduct.reject(NARROW_PRODUCT)
        # Whatever the submission has switched on since.
        set_matmul_precision(rules)

    def remember(self, results: list[Tensor]) -> None:
        """Of a call that none of the submission's kernels fed."""
        self._results += [result.clone() for result in results]

    def gave(self, outputs: list[Tensor]) -> bool:
        """Whether every output is a remembered result, untouched. Forgets the results."""
        results, self._results = self._results, []
        return all(any(_same(output, result) for result in results) for output in outputs)


def _same(output: Tensor, result: Tensor) -> bool:
    return output.numel() == result.numel() and torch.equal(output.flatten(), result.flatten())
