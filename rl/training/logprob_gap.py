"""How far the Trainer's logprobs are from those that the Generator sampled with."""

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
        advice = ""
    elif not mean <= bound:
        broken = f"by {mean:.3g} on average, above run.max_logprob_gap = {bound:g}"
        advice = (
            " If it finds nothing, the gap is rounding or staleness: raise run.max_logprob_gap."
        )
    else:
        return
    raise RunError(
        f"Generator and Trainer logprobs differ {broken}. The update was not applied. "
        f"`python -m rl parity` on this config looks for the cause.{advice}"
    )
