"""`rl parity` as a job: the roles of a run, and the probe on them."""

from dataclasses import replace

from rl.actors.group import start_actor_group
from rl.config.root import Config
from rl.controller.preflight import prepare
from rl.interrupts import run_interruptibly
from rl.runtime.placement import Placement
from rl.workflows.parity.actors import PROBED_ACTORS
from rl.workflows.parity.probe import ParityProbe
from rl.workflows.parity.report import ParityReport
from rl.workflows.passing_logs import passing_logs


def check_parity(config: Config) -> tuple[Placement, ParityReport]:
    # The whole distribution shows every fault of the model that a part of it would.
    config = replace(config, generator=replace(config.generator, top_p=1.0, top_k=0))
    plan = prepare(config)

    async def probe() -> ParityReport:
        with passing_logs(config) as logs:
            async with start_actor_group(
                config, plan.setup, plan.placement, logs, PROBED_ACTORS
            ) as roles:
                return await ParityProbe(config, plan, roles).run()

    return plan.placement, run_interruptibly(probe())
