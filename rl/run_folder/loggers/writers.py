"""How each service is written to. Its package is imported only in the logger's own process."""

import json
import secrets
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rl.run_folder.durable import write_whole

Step = tuple[int, dict[str, float]]


def to_tensorboard(
    steps: Iterable[Step], folder: Path, project: str | None, config: dict[str, Any]
) -> None:
    # Not torch's SummaryWriter, which would load all of torch once more.
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.plugins.text.summary_v2 import text_pb
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(str(folder / "tensorboard"))

    def add(step: int, **content: Any) -> None:
        writer.add_event(Event(wall_time=time.time(), step=step, **content))

    for index, (step, numbers) in enumerate(steps):
        if index == 0:
            # After a resume, this hides what was logged for the steps that are done again.
            # An evaluation follows its step, which stands.
            stands = step > 0 and all(key.startswith("eval/") for key in numbers)
            add(step + stands, session_log=SessionLog(status=SessionLog.START))
            add(step, summary=text_pb("config", f"```\n{json.dumps(config, indent=2)}\n```"))
        values = [Summary.Value(tag=key, simple_value=value) for key, value in numbers.items()]
        add(step, summary=Summary(value=values))
        writer.flush()
    writer.close()


def to_wandb(
    steps: Iterable[Step], folder: Path, project: str | None, config: dict[str, Any]
) -> None:
    import wandb

    kept_id = folder / "wandb" / "run-id"
    if not kept_id.exists():
        kept_id.parent.mkdir(exist_ok=True)
        write_whole(kept_id, secrets.token_hex(8))
    run = wandb.init(
        project=project,
        name=folder.name,
        id=kept_id.read_text().strip(),
        resume="allow",
        dir=folder,
        config=config,
        # What W&B would gather by itself describes this process, not the run.
        settings=wandb.Settings(console="off", x_disable_meta=True, x_disable_stats=True),
    )
    # W&B's own step may never go back, and ours does after a resume.
    run.define_metric("*", step_metric="step")
    for step, numbers in steps:
        run.log({"step": step, **numbers})
    run.finish()


WRITERS = {"tensorboard": to_tensorboard, "wandb": to_wandb}
