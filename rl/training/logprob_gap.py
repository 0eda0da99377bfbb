"""How far the Trainer's logprobs are from those that the Generator sampled with."""

import math

from torch import Tensor

from rl.config.root import Config
from rl.errors import RunError


def measure_gap(sampler: Tensor, trainer: Tensor) -> dict[str, float]:  # both [policy tokens]
    differences = (sampler - trainer).abs()
    return {
        "logprob/abs_diff_mean": differences.mean().item(),
        "logprob/abs_diff_max": differences.max().item(),
        "logprob/identical_share": (differences == 0).double().mean().item(),
    }


def enforce_gap(gap: dict[str, float], config: Config, device: str) -> None:
    bound = config.logprob_gap_bound(device)
    mean, worst = gap["logprob/abs_diff_mean"], gap["logprob/abs_diff_max"]
    if config.run.verify_logprob_identity and worst != 0:
        broken = f"by up to {worst:.3g}, but run.verify_logprob_identity is on"
        advice = (
            "Run `python -m rl parity` on this config: it names the layer that differs, and the "
            "remedy. To train with a small gap, set run.verify_logprob_identity = false."
        )
    elif not mean <= bound:
        broken = f"by {mean:.3g} on average, above run.max_logprob_gap = {bound:g}"
        advice = _remedy(mean, config)
    else:
        return
    raise RunError(
        f"Generator and Trainer logprobs differ {broken}. The update was not applied. {advice}"
    )


def _remedy(mean: float, config: Config) -> str:
    parity = "`python -m rl parity` on this config, which names a fault and its remedy."
    if not math.isfinite(mean):
        return (
            "The Generator's are not finite. If earlier steps went well, start a new run with a "
            f"lower trainer.learning_rate. Otherwise run {parity}"
        )
    limit = f"set run.max_logprob_gap = {2 * mean:.2g}"
    if staleness := config.rollouts.max_staleness:
        return (
            f"With rollouts.max_staleness = {staleness}, replies come from older weights: lower "
            f"that or trainer.learning_rate, in a new run. To go on with this one, run {parity} "
            f"Only if it finds none, {limit}."
        )
    return f"Run {parity} Only if it finds none, the gap is rounding: {limit}."
