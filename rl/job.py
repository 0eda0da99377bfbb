"""A training job from its config: check it, start the actors, run the loop."""

from collections.abc import Mapping

import torch

from rl.actors.placement import Role
from rl.actors.process import RoleActor
from rl.actors.team import ACTORS, start_team
from rl.config.root import Config
from rl.errors import RunError
from rl.interrupts import run_interruptibly
from rl.loop import train
from rl.preflight import Plan, prepare
from rl.reporting.progress import Progress
from rl.reporting.run_folder import RunFolder


def run_job(config: Config, actors: Mapping[Role, type[RoleActor]] = ACTORS) -> None:
    folder, progress = RunFolder(config), Progress()
    folder.check()
    if folder.finished:
        progress.say(f"This run has finished already. Its model is in {folder.model}.")
        return
    plan = prepare(config)
    gpus = sorted({gpu for own in plan.placement.gpus.values() for gpu in own})
    with folder.claim([torch.cuda.get_device_name(gpu) for gpu in gpus]), progress.live():
        progress.say(plan.placement.describe())
        try:
            run_interruptibly(_run(plan, folder, progress, actors))
        except OSError as error:
            raise RunError(f"{error.filename or folder.path}: {error.strerror or error}.") from None
    progress.say(f"Done. The trained model is in {folder.model}.")


async def _run(
    plan: Plan, folder: RunFolder, progress: Progress, actors: Mapping[Role, type[RoleActor]]
) -> None:
    progress.doing("starting the actors")
    async with start_team(plan.config, plan.setup, plan.placement, folder.logs, actors) as team:
        await train(plan, team, folder, progress)
