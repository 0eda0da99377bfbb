"""`kernelsmith sft`: the supervised warm start."""

from collections.abc import Sequence

from rl.config.flags import parse_command_line


def main(arguments: Sequence[str]) -> int:
    config, _ = parse_command_line(
        arguments, "kernelsmith sft", "Warm-start a model on supervised data.", {}
    )
    from rl.jobs import sft
    from rl.run_folder.progress import Progress

    Progress().say(f"Done. Train on from it with --model.name {sft(config)}")
    return 0
