"""`kernelsmith train`, which is also `python -m rl.main`."""

import signal
from collections.abc import Sequence

from rl.config.flags import parse_command_line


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
        from rl.run_folder.folder import RunFolder
        from rl.workflows.dry_run import dry_run

        (folder := RunFolder(config)).check()
        dry_run(config, earlier=folder.earlier_inputs())
    else:
        from rl.jobs import train

        train(config)
    return 0
