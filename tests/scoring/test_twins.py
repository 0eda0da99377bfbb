import pytest

from rl.scoring.outcome import Duration, Outcome, ShapeTiming
from rl.scoring.twins import Outcomes, essence

KERNEL = """import torch
import triton
import triton.language as tl

SCALE = tl.constexpr(2)

@triton.jit
def scale(source, target, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    values = tl.load(source + places)
    tl.store(target + places, values * SCALE)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        scale[lambda meta: (out.numel() // meta["BLOCK"],)](x, out, BLOCK=64)
        return out
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\nclass", "\n# The model.\n\nclass"),
        ("(x, out, BLOCK=64)", "(\n x,out,BLOCK = 0x40,\n)"),
        ("places", "offsets"),
        ("out", "y"),
    ],
)
def test_comments_layout_and_local_names_make_no_other_program(old, new):
    assert old in KERNEL
    assert essence(KERNEL.replace(old, new)) == essence(KERNEL)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("=64", "=128"),
        ("=64", "=64.0"),
        ("values * SCALE", "places * SCALE"),
        ("values = ", "value = "),
        ("values", "places"),
        ("values", "SCALE"),
        ("values", "source"),
        ("out", "meta"),
        ("scale", "double"),
        ("return out", "return x"),
    ],
)
def test_anything_that_may_change_a_verdict_makes_another_program(old, new):
    assert essence(KERNEL.replace(old, new)) != essence(KERNEL)


@pytest.mark.parametrize(
    "function",
    [
        "def f():\n    global NAME\n    NAME = 1",
        "def f():\n    return [NAME for NAME in ()], NAME",
        "def f():\n    NAME = NAME(1, 2)",
        "def f():\n    NAME = 1\n    import torch as max\n    return NAME",
    ],
)
def test_a_name_that_may_mean_something_outside_is_kept(function):
    assert essence(function.replace("NAME", "max")) != essence(function.replace("NAME", "most"))


@pytest.mark.parametrize(
    "line",
    [
        "exec(open('candidate.py').read().split('#')[-1])",
        "import linecache",
        "from torch import os as system",
        "text = scale.src",
        "text = scale._src",
        "line = scale.starting_line_number",
        "digest = scale.cache_key",
        "text = __file__",
        "def broken(",
    ],
)
def test_code_that_may_read_its_own_comments_has_no_twin(line):
    assert essence(f"{KERNEL}{line}\n# one") != essence(f"{KERNEL}{line}\n# other")


@pytest.mark.parametrize(
    ("status", "spoiled", "judged"),
    [("correct", None, "ac"), ("compile_error", None, "abc"), ("correct", "crowded", "abac")],
)
def test_twins_share_only_a_correct_outcome_with_a_sound_time(status, spoiled, judged):
    timing = ShapeTiming("", Duration(1e-4, 0, 6), {}, 0.5, 1.0, spoiled)
    outcomes, seen = Outcomes(kept=8), []
    for text, program in ("a1", "b1", "a1", "c2"):
        outcome = Outcome(status, text, timings=(timing,))
        outcomes.get(text, program, lambda o=outcome: seen.append(o.message) or o)
    assert "".join(seen) == judged
