"""`kernelsmith sft`: the supervised warm start."""

from collections.abc import Sequence

from rl.config.flags import parse_command_line


def main(arguments: Sequence[str]) -> int:
    config, options = parse_command_line(
        arguments,
        "kernelsmith sft",
        "Warm-start a model on supervised data.",
        {"--prepare": "only verify the lessons and write them as a data set; needs no GPU"},
    )
    from rl.interrupts import run_interruptibly
    from rl.jobs import sft
    from rl.run_folder.progress import Progress
    from rl.workflows.sft.job import prepare_lessons

    progress = Progress()
    if options.prepare:
        with progress.live():
            lessons = run_interruptibly(prepare_lessons(config, progress))
        progress.say(f"Done. The lessons are in {lessons}.")
    else:
        progress.say(f"Done. Train on from it with --model.name {sft(config)}")
    return 0
