"""Puts an outcome into a few lines that a model or a person can act on."""

from rl.config.scoring import BASELINES
from rl.scoring.outcome import Outcome, ShapeTiming
from rl.terminal import printable

MAX_CHARACTERS = 1500
_HEADINGS = {
    "correct": "Correct.",
    "incorrect": "Incorrect.",
    "rejected": "Rejected.",
    "no_code": "No code.",
    "compile_error": "Compile error.",
    "runtime_error": "Runtime error.",
    "timeout": "Timed out.",
    "not_judged": "Not judged.",
}


def write_feedback(outcome: Outcome, baseline: str) -> str:
    message = printable(outcome.message)
    if len(message) > MAX_CHARACTERS:
        message = message[:MAX_CHARACTERS] + " …"
    lines = [f"{_HEADINGS[outcome.status]} {message}".rstrip()]
    if outcome.status == "correct":
        lines += _speed(outcome, baseline)
    if scaled := outcome.details.get("scaled_sizes"):
        lines.append(f"Sizes were changed for the CPU: {'; '.join(scaled)}.")
        if untried := outcome.details.get("untried_sizes"):
            lines[-1] += f" Too long for the CPU even with the others small: {', '.join(untried)}."
        elif outcome.status == "correct":
            lines[-1] += " Each real size was tried too, with the others small."
    if outcome.details.get("checks") == "kernelbench":
        lines.append("Judged by KernelBench's rules, which wrong kernels can pass.")
    return "\n".join(lines)


def _speed(outcome: Outcome, baseline: str) -> list[str]:
    if not outcome.timings:
        return ["It ran in Triton's interpreter, without a GPU, so it was not timed."]
    lines, speedup = [], outcome.speedup(baseline)
    if speedup is None:
        lines.append(f"{BASELINES[baseline]} fails on this problem, so speed earns nothing here.")
        baseline = "eager"
    if len(outcome.timings) == 1:
        return [_describe(outcome.timings[0]), *lines]
    worst = min(outcome.timings, key=lambda timing: timing.speedup(baseline) or 0.0)
    return [
        f"Speedup {outcome.speedup(baseline):.2f}x over {BASELINES[baseline]}, the geometric mean "
        f"of {len(outcome.timings)} shapes.",
        f"Worst shape ({worst.shape}): {_describe(worst)}",
        *lines,
    ]


def _describe(timing: ShapeTiming) -> str:
    ratios = [
        f"{timing.speedup(name):.2f}x {'the speed of ' * (name == 'eager')}{BASELINES[name]} "
        f"({_time(duration.seconds)})"
        for name, duration in timing.baselines.items()
    ]
    text = (
        f"{_time(timing.candidate.seconds)} ±{timing.candidate.spread:.1%}: {', '.join(ratios)}, "
        f"{timing.roofline_share:.0%} of the roofline."
    )
    own, eager = timing.candidate.peak_bytes, timing.baselines["eager"].peak_bytes
    if own is not None and eager is not None:
        text += f" Peak memory {own / 2**20:,.1f} MiB, against {eager / 2**20:,.1f} in eager."
    if timing.own_share < 0.995:
        text += f" Your own kernels take {timing.own_share:.0%} of the GPU time."
    if timing.overruled:
        text += " This is the mean time of a call, which was far above the median of its kernels."
    return text


def _time(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
