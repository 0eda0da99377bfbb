"""Puts a guard behind a verified kernel."""

import pprint
import re
from pathlib import Path

from rl.problem import Problem
from rl.types import Verdict

MARK = "\n# kernelsmith guard, version 1: PyTorch stands in wherever the above was not verified.\n"
_PACKAGE = Path(__file__).parents[2]
_COPIED = ("graphs/package/contexts.py", "scoring/signature.py", "scoring/guard/fallback.py")
_READS_MODE = re.compile(r"\btraining\b|\bdef train\b|spectral_norm")


def with_guard(problem: Problem, verdict: Verdict) -> str:
    assert verdict.code is not None
    device = verdict.details.get("device", "cpu")
    verified = {
        "calls": verdict.details.get("verified_calls", []),
        "device": "the CPU, with TRITON_INTERPRET=1" if device == "cpu" else device,
        "dtype": problem.dtype,
        "mode": problem.mode,
        "reads_mode": bool(_READS_MODE.search(f"{problem.source}\n{verdict.code}")),
    }
    guard = "\n\n".join((_PACKAGE / name).read_text(encoding="utf-8") for name in _COPIED)
    return "\n".join(
        [
            verdict.code + "\n" + MARK + re.sub(r"(?m)^from rl\..*\n", "", guard),
            "ModelNew = KernelGuard(",
            f"verified={pprint.pformat(verified, width=100)},",
            f"problem={pprint.pformat(problem.source, width=100)},",
            ').install(globals().get("ModelNew") or Model)\n',
        ]
    )
