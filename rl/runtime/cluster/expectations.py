"""What each host must have, by the roles that it is given."""

from collections.abc import Mapping
from pathlib import Path

from rl.config.root import Config
from rl.models.hub import model_files
from rl.models.setup import ModelSetup
from rl.run_folder.inputs import files_digests
from rl.runtime.cluster.survey import Expectations, plugin_inputs, software
from rl.runtime.node.needs import NodeNeeds
from rl.runtime.placement import HERE, Placement
from rl.tasks.loading import Section
from rl.tasks.plugin_files import plugin_files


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
    model = _by_path(model_files(setup.architecture.folder)) if setup and holders else {}
    loss = _by_path(plugin_files(config.loss.name)) if config.loss.is_own else {}
    head_size = setup.architecture.head_size if setup else None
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
            read=(model if host in holders else {})
            | (loss if host in placement.hosts("trainer") else {}),
            folder=Path.cwd(),
            gpus=placement.gpus_on(host),
            vllm=placement.device == "cuda" and host in placement.hosts("generator"),
            tasks=tasks if host in scorers else None,
            node=NodeNeeds.of(config, placement, host, head_size),
        )
        for host in placement.hosts()
    }


def _by_path(files: Mapping[str, Path]) -> dict[Path, str]:
    return {files[name]: digest for name, digest in files_digests(files).items()}
