"""`kernelsmith parity`: the self-test of a config on this machine."""

import dataclasses
from collections.abc import Sequence

from rl.config.flags import parse_command_line
from rl.terminal import printable


def main(arguments: Sequence[str]) -> int:
    config, options = parse_command_line(
        arguments,
        "kernelsmith parity",
        "Compare the logprobs of Generator, Trainer and ReferenceModel, before and after a sync.",
        {"--json": "print the report as one JSON object"},
    )
    from rl.run_folder.strict_json import strict_json
    from rl.workflows.parity.job import check_parity

    placement, report = check_parity(config)
    agree = report.mismatch is None
    if options.json:
        print(strict_json({"ok": agree, **dataclasses.asdict(report)}))
    else:
        print(printable(f"{placement.describe()}\n{report.describe()}"))
    return 0 if agree else 1
