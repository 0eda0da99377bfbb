"""What a schedule, and a prompt, need to know of a GPU."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    multiprocessors: int
    shared_memory: int
    """The bytes that one block may have."""
    tma: bool


CARDS = {
    "H100": Card(132, 232_448, tma=True),
    "H200": Card(132, 232_448, tma=True),
    "A100": Card(108, 166_912, tma=False),
    "L40S": Card(142, 101_376, tma=False),
}
# A schedule that is valid here is valid on each of them.
ANY_CARD = Card(108, 101_376, tma=False)
