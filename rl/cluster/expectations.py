"""What each host must have, by the roles that it is given."""

from collections.abc import Mapping
from pathlib import Path

from rl.actors.placement import Placement
from rl.cluster.survey import Expectations, fingerprint, software
from rl.config.root import Config
from rl.models.setup import ModelSetup
from rl.paths import user_path


def expectations(
    config: Config,
    placement: Placement,
    setup: ModelSetup | None,
    controller: str,
    held_lock: Path,
    written: Mapping[Path, str],
) -> dict[str, Expectations]:
    model = {path: fingerprint(path) for path in ([setup.architecture.folder] if setup else [])}
    tasks = {path: fingerprint(path) for path in _task_files(config)}
    own = software()
    return {
        host: Expectations(
            controller=controller,
            interface=config.cluster.interface,
            software=own,
            held_lock=held_lock,
            written=written,
            read=(model if host in placement.hosts("generator", "trainer", "reference") else {})
            | (tasks if host in placement.hosts("scorer") else {}),
            folder=Path.cwd(),
            gpus=placement.gpus_on(host),
            vllm=placement.device == "cuda" and host in placement.hosts("generator"),
        )
        for host in placement.hosts()
    }


def _task_files(config: Config) -> list[Path]:
    """The Scorer loads the tasks for itself, and they must be those that the prompts came from."""
    tasks = config.tasks
    named = [*tasks.sources, *config.eval.sources, tasks.problem]
    # A function is "file.py:name", and a problem may be "SOURCE:ID".
    within = (tasks.factory, config.reward.function, tasks.problem)
    named += [name.rpartition(":")[0] for name in within if name]
    return [user_path(name).absolute() for name in named if name and user_path(name).exists()]
