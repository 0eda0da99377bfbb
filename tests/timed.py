"""A verdict as the Scorer gives it on a GPU."""

from rl.scoring.outcome import Duration, ShapeTiming
from rl.types import Verdict


def timed_verdict(seconds, code="kernel", eager=1e-4):
    timing = ShapeTiming("", Duration(seconds, 0, 6), {"eager": Duration(eager, 0, 6)}, 0.5, 1.0)
    details = {"timings": [timing.as_json()], "device": "H100"}
    return Verdict("correct", 1.0, speedup=eager / seconds, code=code, details=details)
