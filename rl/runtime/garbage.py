"""The garbage collector's setting for the processes that are kernelsmith's own."""

import gc


def collect_seldom() -> None:
    """Or importing torch and transformers sets off seven full collections, a second in all."""
    gc.set_threshold(700, 10, 100)
