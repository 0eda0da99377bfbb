"""Every random choice of a run derives from its seed and the place of the choice."""

import hashlib


def derive_seed(*place: int | str) -> int:
    """A 31-bit seed that is the same in every process, unlike `hash`."""
    digest = hashlib.blake2b(repr(place).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1
