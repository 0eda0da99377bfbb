"""Puts an outcome into a few lines that a model or a person can act on."""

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
    if len(outcome.timings) == 1:
        return [_describe(outcome.timings[0], baseline)]
    worst = min(outcome.timings, key=lambda timing: timing.speedup(baseline))
    return [
        f"Speedup {outcome.speedup(baseline):.2f}x, the geometric mean of "
        f"{len(outcome.timings)} shapes.",
        f"Worst shape ({worst.shape}): {_describe(worst, baseline)}",
    ]


def _describe(timing: ShapeTiming, baseline: str) -> str:
    text = (
        f"{_time(timing.candidate.seconds)} ±{timing.candidate.spread:.1%}: "
        f"{timing.speedup('eager'):.2f}x the speed of eager PyTorch ({_time(timing.eager.seconds)})"
    )
    if timing.compiled:
        text += (
            f", {timing.speedup('compiled'):.2f}x torch.compile ({_time(timing.compiled.seconds)})"
        )
    text += f", {timing.roofline_share:.0%} of the roofline."
    if baseline == "compiled" and not timing.compiled:
        text += " torch.compile fails on this problem, so the reward uses eager PyTorch."
    if timing.own_share < 0.995:
        text += f" Your own kernels take {timing.own_share:.0%} of the GPU time."
    if timing.overruled:
        text += " This is the mean time of a call, which was far above the median of its kernels."
    return text


def _time(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
