"""Puts an outcome into a few lines that a model or a person can act on."""

from rl.config.scoring import BASELINES, REWARD_BASELINES
from rl.scoring.outcome import KernelTime, Outcome, ShapeTiming, Spoiled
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
WHY_UNTIMED: dict[Spoiled, str] = {
    "belied": "its calls took far longer than its kernels' usual time. Another program was using "
    "the GPU or the cores, or `forward` is slow on the host or in some of its calls",
    "crowded": "another program was using the GPU",
    "drifting": "the GPU's pace kept changing, from heat, a power cap or another program",
}
_KERNELS_SHOWN = 4
# About what a kernel that does nothing takes, with the gap before the next.
_LAUNCH_SECONDS = 2e-6
# A limit that accounts for less of the time than this is not what bounds it.
_LEAST_EXPLAINED = 0.1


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
        if outcome.details.get("device", "cpu") != "cpu":
            return ["It ran on a GPU, and was not timed."]
        return ["It ran in Triton's interpreter, without a GPU, so it was not timed."]
    if outcome.spoiled:
        return [f"It has no time and speed earns nothing, as {WHY_UNTIMED[outcome.spoiled]}."]
    lines, speedup = [], outcome.speedup(baseline)
    if speedup is None:
        lines.append(f"{BASELINES[baseline]} fails on this problem, so speed earns nothing here.")
        baseline = "eager"
    if len(outcome.timings) == 1:
        return [_describe(outcome.timings[0]), *_advice(outcome.timings[0]), *lines]
    worst = min(outcome.timings, key=lambda timing: timing.speedup(baseline) or 0.0)
    return [
        f"Speedup {outcome.speedup(baseline):.2f}x over {REWARD_BASELINES[baseline]}, the "
        f"geometric mean of {len(outcome.timings)} shapes.",
        f"Worst shape ({worst.shape}): {_describe(worst)}",
        *_advice(worst),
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
    return text


def _advice(timing: ShapeTiming) -> list[str]:
    """Where the time goes, and which limit is the nearest."""
    own = [each for each in timing.kernels if each.own]
    lines = [_describe_kernel(each) for each in own[:_KERNELS_SHOWN]]
    if rest := own[_KERNELS_SHOWN:]:
        lines.append(f"{len(rest)} more: {_time(sum(each.seconds for each in rest))}.")
    if library := [each.seconds for each in timing.kernels if not each.own]:
        lines.append(f"PyTorch's kernels: {_time(sum(library))}.")
    return [*lines, _bound(timing)] if timing.bound else lines


def _bound(timing: ShapeTiming) -> str:
    launches = sum(each.launches for each in timing.kernels)
    launching = launches * _LAUNCH_SECONDS
    roofline = timing.roofline_share * timing.candidate.seconds
    if max(launching, roofline) < _LEAST_EXPLAINED * timing.candidate.seconds:
        return (
            "Neither bytes, FLOPs nor launches explain this time. Look for large intermediate "
            "results, scattered loads or too few programs."
        )
    if launching > roofline:
        count = "one takes" if launches == 1 else f"{launches} take"
        return f"Bound by launches: {count} about {_time(launching)}."
    if timing.bound == "flops":
        return f"Bound by FLOPs: the products take {_time(roofline)} at the peak rate."
    return f"Bound by bytes: moving inputs, weights and outputs once takes {_time(roofline)}."


def _describe_kernel(kernel: KernelTime) -> str:
    text = f"`{printable(kernel.name)}`: {_time(kernel.seconds)}"
    if kernel.launches > 1:
        text += f" in {kernel.launches} launches"
    text += f", {kernel.registers} registers"
    if kernel.spilled_bytes is not None:
        text += f", {kernel.spilled_bytes} bytes spilled" if kernel.spilled_bytes else ", no spills"
    return f"{text}."


def _time(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
