"""`kernelsmith sft`: the supervised warm start."""

from collections.abc import Sequence

from rl.config.flags import parse_command_line


def main(arguments: Sequence[str]) -> int:
    config, _ = parse_command_line(
        arguments, "kernelsmith sft", "Warm-start a model on supervised data.", {}
    )
    from rl.interrupts import run_interruptibly
    from rl.run_folder.progress import Progress
    from rl.workflows.sft.job import warm_start

    progress = Progress()
    with progress.live():
        model = run_interruptibly(warm_start(config, progress))
    progress.say(f"Done. Train on from it with --model.name {model}")
    return 0
