"""What each host must have, by the roles that it is given."""

from collections.abc import Mapping
from pathlib import Path

from rl.config.root import Config
from rl.models.hub import model_files
from rl.models.setup import ModelSetup
from rl.run_folder.inputs import files_digests
from rl.runtime.cluster.survey import Expectations, plugin_inputs, software
from rl.runtime.placement import HERE, Placement
from rl.tasks.loading import Section


def expectations(
    config: Config,
    placement: Placement,
    setup: ModelSetup | None,
    controller: str,
    held_lock: Path,
    written: Mapping[Path, str],
    section: Section,
) -> dict[str, Expectations]:
    holders = set(placement.hosts("generator", "trainer", "reference")) - {HERE}
    files = model_files(setup.architecture.folder) if setup and holders else {}
    model = {files[name]: digest for name, digest in files_digests(files).items()}
    scorers = set(placement.hosts("scorer")) - {HERE}
    tasks = (config, section, plugin_inputs(config, section)) if scorers else None
    own = software()
    return {
        host: Expectations(
            controller=controller,
            interface=config.cluster.interface,
            software=own,
            held_lock=held_lock,
            written=written,
            read=model if host in holders else {},
            folder=Path.cwd(),
            gpus=placement.gpus_on(host),
            vllm=placement.device == "cuda" and host in placement.hosts("generator"),
            tasks=tasks if host in scorers else None,
        )
        for host in placement.hosts()
    }
