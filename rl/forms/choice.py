"""Picks a schedule without a clock."""

from collections.abc import Sequence
from random import Random

from rl.forms.cards import Card
from rl.forms.schedule import Schedule, Shape

# Round figures for one multiprocessor of a Hopper, in a cycle. None was fitted to a timing.
_PRODUCTS, _BYTES = 4096, 40
_CYCLES_PER_TILE, _CYCLES_PER_LAUNCH = 1000, 4000


def random_schedule(schedules: Sequence[Schedule], draw: Random) -> Schedule:
    """Each form is as likely as another, and so is a split as none, however many there are."""
    form = draw.choice(sorted({each.form for each in schedules}))
    alike = [each for each in schedules if each.form == form]
    split = draw.choice(sorted({each.split > 1 for each in alike}))
    return draw.choice([each for each in alike if (each.split > 1) == split])


def by_likely_speed(schedules: Sequence[Schedule], shape: Shape, card: Card) -> list[Schedule]:
    """The fastest first, by a rule of thumb: the cycles on the busiest multiprocessor."""

    def cost(s: Schedule) -> tuple[float, ...]:
        programs = -(-shape.m // s.m) * -(-shape.n // s.n) * s.split
        waves, terms = -(-programs // card.multiprocessors), -(-shape.k // (s.k * s.split)) * s.k
        per_term = max(s.m * s.n / _PRODUCTS * (1 + (s.m < 64)), 2 * (s.m + s.n) / _BYTES)
        cycles = waves * (terms * per_term + _CYCLES_PER_TILE)
        if s.split > 1:
            cycles += _CYCLES_PER_LAUNCH + waves * 8 * s.m * s.n / _BYTES
        form = "persistent" if waves > 2 else "tma"
        return cycles, s.form == "plain", s.form != form, abs(s.stages - 4), s.k, -s.group, -s.warps

    return sorted(schedules, key=cost)
