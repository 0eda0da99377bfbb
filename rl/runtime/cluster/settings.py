"""Whether the settings for many hosts make sense together."""

import importlib.util
import shutil

from rl.config.root import Config
from rl.errors import UsageError
from rl.runtime.placement import Placement


def check_cluster_settings(config: Config, placement: Placement) -> None:
    if config.hosts.scorer_server and config.tasks.factory:
        raise UsageError("hosts.scorer_server judges kernels alone. Unset it or tasks.factory.")
    launcher = config.cluster.launcher
    if launcher == "local":
        if placement.remote:
            raise UsageError(
                f'hosts.{next(iter(placement.remote))} needs cluster.launcher = "workers", '
                '"slurm" or "kubernetes", each of which opens ports to the network.'
            )
        return
    chosen = f'cluster.launcher = "{launcher}"'
    if not config.hosts.named:
        raise UsageError(f'{chosen} needs [hosts], such as hosts.trainer = ["first"].')
    if config.run.device == "auto":
        raise UsageError(f'{chosen} needs run.device = "cuda" or "cpu": the hosts cannot be seen.')
    if config.sync.rendezvous_dir is None:
        raise UsageError(f"{chosen} needs sync.rendezvous_dir, a folder that all hosts share.")
    homeless = [role for role in placement.ranks if role not in placement.remote]
    if config.hosts.scorer_server and "scorer" in homeless:
        homeless.remove("scorer")
    if homeless and launcher != "workers":
        raise UsageError(f"{chosen} needs hosts.{homeless[0]} too.")
    if launcher == "kubernetes":
        for key in ("image", "volume_claim"):
            if not getattr(config.kubernetes, key):
                raise UsageError(f"{chosen} needs kubernetes.{key}.")


def check_network_trusted(config: Config, placement: Placement) -> None:
    """Monarch's ports admit only who has the cluster's key. Those of gloo and NCCL admit anyone."""
    spread = [role for role in ("trainer", "reference") if len(placement.remote.get(role, ())) > 1]
    if (spread or placement.sync_crosses_hosts) and not config.cluster.trusted_network:
        who = f"the {spread[0]}'s ranks" if spread else "the trainer and the generator"
        raise UsageError(
            f"{who} are on different hosts, and would talk by gloo or NCCL, which check nobody's "
            "identity and encrypt nothing. Put them on one host, or set cluster.trusted_network = "
            "true if you trust all who can reach these hosts."
        )


def check_launcher_installed(launcher: str) -> None:
    if launcher == "slurm" and shutil.which("sbatch") is None:
        raise UsageError('cluster.launcher = "slurm" needs sbatch. Start the run on a login node.')
    if launcher == "kubernetes" and importlib.util.find_spec("kubernetes") is None:
        raise UsageError(
            'cluster.launcher = "kubernetes" needs the project\'s extra `kubernetes`: '
            "`pip install kubernetes`."
        )
