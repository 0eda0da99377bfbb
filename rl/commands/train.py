"""`kernelsmith train`, which is also `python -m rl.main`."""

import signal
from collections.abc import Sequence

from rl.config.flags import parse_command_line
from rl.config.root import Config
from rl.paths import user_path
from rl.terminal import printable


def main(arguments: Sequence[str]) -> int:
    # Until the actors start, SIGTERM ends the command as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    config, options = parse_command_line(
        arguments,
        "kernelsmith train",
        "Train a model to write GPU kernels.",
        {"--dry-run": "check the config and show the placement, without weights or GPUs"},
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
    try:
        plan = check_model(config, placement, tasks)
        if user_path(config.model.name).is_dir():
            check_weights(plan.setup.architecture)
        longest = max(map(len, plan.prompts.values()))
        verdict = f"The config is valid. Its longest prompt has {longest} tokens."
    except HubUnavailable as error:
        # Planning a job for a cluster must work from a laptop or a login node too.
        verdict = f"warning: the model's heads and context were NOT checked: {error}"
    print(placement.describe())
    needs = f"needs {placement.gpus_needed} GPU(s)" if placement.gpus_needed else "on the CPU"
    print(printable(f"{config.model.name} on {len(tasks)} tasks, {needs}.\n{verdict}"))
