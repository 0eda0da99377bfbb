"""95% confidence intervals for a mean over problems."""

from collections.abc import Sequence

import numpy as np

_RESAMPLES, _TAIL = 2000, 0.025


def interval(families: Sequence[Sequence[float]], least: float = 0) -> list[float]:
    """[mean, low, high] of values from `least` to 1. The values of one family are drawn together.

    The bootstrap knows only the families that it was shown, so on a few it is far too sure. The
    interval therefore also leaves room for as many unlike ones as the sample could have missed.
    """
    sums, sizes = np.array([(sum(family), len(family)) for family in families]).T
    draws = np.random.default_rng(0).choice(len(families), (_RESAMPLES, len(families)))
    means = sums[draws].sum(axis=1) / sizes[draws].sum(axis=1)
    low, high = np.quantile(means, [_TAIL, 1 - _TAIL]).tolist()
    mean, missed = float(sums.sum() / sizes.sum()), 1 - _TAIL ** (1 / len(families))
    return [mean, min(low, mean - missed * (mean - least)), max(high, mean + missed * (1 - mean))]
