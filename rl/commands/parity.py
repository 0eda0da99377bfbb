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
    from rl.actors.group import start_actor_group
    from rl.controller.preflight import prepare
    from rl.interrupts import run_interruptibly
    from rl.run_folder.strict_json import strict_json
    from rl.workflows.parity.actors import PROBED_ACTORS
    from rl.workflows.parity.probe import ParityProbe
    from rl.workflows.parity.report import ParityReport
    from rl.workflows.passing_logs import passing_logs

    plan = prepare(config)

    async def probe() -> ParityReport:
        with passing_logs(config) as logs:
            async with start_actor_group(
                config, plan.setup, plan.placement, logs, PROBED_ACTORS
            ) as roles:
                return await ParityProbe(plan, roles).run()

    report = run_interruptibly(probe())
    agree = report.mismatch is None
    if options.json:
        print(strict_json({"ok": agree, **dataclasses.asdict(report)}))
    else:
        print(printable(f"{plan.placement.describe()}\n{report.describe()}"))
    return 0 if agree else 1
