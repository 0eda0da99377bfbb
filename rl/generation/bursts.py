"""How many steps of decoding are booked at once."""

from collections.abc import Sequence

# A new request waits up to this many steps, and a finished one is computed for up to twice as many.
BURST_STEPS = 8
# Booking takes longer the more requests there are, and the GPU idles meanwhile. So while none
# waits, a burst has a step for every four requests, up to this many.
LONGEST_BURST = 32


def burst_length(requests: Sequence[tuple[int, int]], context_length: int) -> int:
    """For each request, the tokens that are computed and the most that it may come to."""
    room = context_length - max(computed for computed, _ in requests)
    wanted = max(most - computed for computed, most in requests)
    steps = min(max(len(requests) // 4, BURST_STEPS), LONGEST_BURST)
    return max(min(steps, room, wanted), 1)
