"""Other right answers to a trial. They are worked out only once an output has missed the first."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from rl.scoring.verifier import edges
from rl.scoring.verifier.tolerance import Expected
from rl.scoring.verifier.trials import Trial, TrialMaker


def second_opinions(
    maker: TrialMaker, trial: Trial, outputs: Sequence[Tensor]
) -> Iterator[list[Expected]]:
    # A wrong kernel must still get its verdict where there is no room to look for others.
    with contextlib.suppress(torch.OutOfMemoryError):
        yield from _others(maker, trial, outputs)


def _others(maker: TrialMaker, trial: Trial, outputs: Sequence[Tensor]) -> Iterator[list[Expected]]:
    terms, variation = maker.terms, trial.variation
    profile = terms.profile
    # On large inputs a product's error is large too, and a clamp after it hides why.
    products = variation.slack > 1 and bool(profile.product_dtypes)
    if terms.as_kernelbench or variation.exact:
        return
    if terms.tf32 and not (profile.jumps or products):
        # Where a clamp lets only a rare tail through, the output's scale has no room for this.
        yield list(map(_with_rounding, trial.expected, maker.run(trial, truncating=False)))
    if not (profile.jumps or profile.chooses or products):
        return
    own, exact = edges.Recording(products), edges.Recording(products)
    maker.run(trial, own)
    maker.run_exactly(trial, exact)
    doubts = edges.doubts(own.values, exact.values)
    del own, exact
    expected = trial.expected
    if profile.jumps or products:
        sides = [maker.run_exactly(trial, edges.Leaning(products, doubts, s)) for s in (-1, 1)]
        # A library rounds to TF32 where `tl.dot` truncates.
        sides.append(maker.run(trial, truncating=False))
        others = zip(*filter(None, sides), strict=True)
        yield [each.reaching(other) for each, other in zip(expected, others, strict=True)]
    if profile.chooses:
        for propose in (edges.as_returned(outputs), *map(edges.from_one_end, (False, True))):
            yield maker.expect(trial, partial(edges.Choosing, products, doubts, propose))


def _with_rounding(expected: Expected, rounded: Tensor) -> Expected:
    """Twice as far as the library's result lies, since another order of summing may add to that."""
    if not rounded.is_floating_point():
        return expected
    return expected.reaching([2 * rounded - expected.values])
