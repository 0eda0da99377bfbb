"""Picks a schedule without a clock."""

import math
from collections.abc import Sequence
from random import Random

from rl.forms.cards import Card
from rl.forms.schedule import Schedule, Shape

# Fitted to 1,229 timings of fp16 products on an H200, on 79 shapes of which learn_speed holds none
# out. In a microsecond, one multiprocessor multiplies, loads and stores this many elements:
_PRODUCTS, _LOADS, _STORES = 3.2e6, 5.3e4, 1.6e4
# The whole card moves this many operands, and this many partial sums:
_OPERANDS, _PARTS = 1.8e6, 6.2e5
# Microseconds for a load to arrive, a tile to begin, TMA to start, and the parts to be added.
_LATENCY, _TILE, _TMA, _FINISH = 0.48, 1.1, 0.15, 1.5
# Factors on a step by pointers, on a tile too small for wgmma, and on a persistent tile's ends.
_POINTERS, _NO_WGMMA, _OVERLAPPED = 1.25, 1.85, 0.4
# The sums that a multiprocessor's registers hold.
_SUMS = 128 * 256


def random_schedule(schedules: Sequence[Schedule], draw: Random) -> Schedule:
    """Each form is as likely as another, and so is a split as none, however many there are."""
    form = draw.choice(sorted({each.form for each in schedules}))
    alike = [each for each in schedules if each.form == form]
    split = draw.choice(sorted({each.split > 1 for each in alike}))
    return draw.choice([each for each in alike if (each.split > 1) == split])


def by_likely_speed(schedules: Sequence[Schedule], shape: Shape, card: Card) -> list[Schedule]:
    """The fastest first, by a rule of thumb."""
    return sorted(schedules, key=lambda each: _microseconds(each, shape, card))


def _microseconds(s: Schedule, shape: Shape, card: Card) -> float:
    (m, n, k), plain = shape, s.form == "plain"
    waves = math.ceil(math.ceil(m / s.m) * math.ceil(n / s.n) * s.split / card.multiprocessors)
    fitting = card.shared_memory // (2 * s.stages * (s.m + s.n) * s.k), _SUMS // (s.m * s.n)
    together = max(1, min(waves, *fitting))
    term = max(s.m * s.n / _PRODUCTS * (_NO_WGMMA if s.m < 64 else 1), (s.m + s.n) / _LOADS)
    wait = _LATENCY / (s.stages - 1.5) / together
    step = math.hypot(s.k * term * (_POINTERS if plain else 1), wait)
    ends = (_TILE + s.m * s.n / _STORES) / together * (_OVERLAPPED if s.form == "persistent" else 1)
    busy = waves * (math.ceil(k / (s.k * s.split)) * step + ends)
    moving = (m * k + n * k + m * n) / _OPERANDS
    finish = _FINISH + s.split * m * n / _PARTS if s.split > 1 else 0
    # A soft maximum, as the two overlap less well where they are alike.
    return math.pow(busy**4 + moving**4, 0.25) + _TMA * (not plain) + finish
