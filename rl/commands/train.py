"""`kernelsmith train`, which is also `python -m rl.main`."""

import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rl.config.flags import parse_command_line
from rl.config.root import Config
from rl.paths import user_path
from rl.terminal import printable

if TYPE_CHECKING:
    from rl.preflight import Plan

_USUAL_GPU_GIB = 80


def main(arguments: Sequence[str]) -> int:
    # Until the actors start, SIGTERM ends the command as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    config, options = parse_command_line(
        arguments,
        "kernelsmith train",
        "Train a model to write GPU kernels.",
        {"--dry-run": "check the config, show placement and memory; needs no weights or GPUs"},
    )
    if options.dry_run:
        _dry_run(config)
    else:
        from rl.job import run_job

        run_job(config)
    return 0


def _dry_run(config: Config) -> None:
    from rl.models.hub import HubUnavailable
    from rl.models.storage import check_weights
    from rl.preflight import check_model, check_tasks, choose_placement
    from rl.reporting.run_folder import RunFolder

    RunFolder(config).check()
    placement = choose_placement(config, hypothetical=True)
    tasks = check_tasks(config)
    print(placement.describe())
    try:
        plan = check_model(config, placement, tasks)
        fits = not placement.gpus_needed or _check_memory(plan)
        if user_path(config.model.name).is_dir():
            check_weights(plan.setup.architecture)
        longest = max(map(len, plan.prompts.values()))
        valid = "valid" if fits else "well formed, but is likely to run out of GPU memory"
        verdict = f"The config is {valid}. Its longest prompt has {longest} tokens."
    except HubUnavailable as error:
        # Planning a job for a cluster must work from a laptop or a login node too.
        verdict = f"warning: the model's heads, context and memory were NOT checked: {error}"
    needs = f"needs {placement.gpus_needed} GPU(s)" if placement.gpus_needed else "on the CPU"
    print(printable(f"{config.model.name} on {len(tasks)} tasks, {needs}.\n{verdict}"))


def _check_memory(plan: "Plan") -> bool:
    """Whether the estimate fits."""
    from rl.preflight import gpu_sizes
    from rl.sizing.budget import Budget
    from rl.sizing.memory import GIB

    config, placement = plan.config, plan.placement
    known = gpu_sizes(config, placement, hypothetical=True)
    cards = set(placement.all_cards)
    budget = Budget(
        config, placement, plan.setup, dict.fromkeys(cards, _USUAL_GPU_GIB * GIB) | known
    )
    print(budget.describe())
    if unknown := cards - known.keys():
        print(
            f"warning: {len(unknown)} GPU(s) cannot be seen from here, so they are taken to have "
            f"{_USUAL_GPU_GIB} GiB and are NOT checked. Set cluster.gpu_memory_gib."
        )
    Budget(config, placement, plan.setup, known).enforce()
    doubts = budget.doubts()
    for doubt in doubts:
        print(f"warning: {doubt}")
    return not doubts
