"""The hosts of a run: acquired, checked and given back."""

import asyncio
import contextlib
import json
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from monarch._rust_bindings.monarch_hyperactor.supervision import SupervisionError
from monarch.actor import ActorError

from rl.config.root import Config
from rl.errors import RunError, UsageError
from rl.models.setup import ModelSetup
from rl.runtime.cluster.allocation import Allocation, RunningWorkers, Worker, in_background
from rl.runtime.cluster.expectations import expectations
from rl.runtime.cluster.machine import Machine, outward_endpoint
from rl.runtime.cluster.reaching import Reach
from rl.runtime.cluster.survey import Expectations, Survey, SurveyActor
from rl.runtime.cluster.tether import Tether, bootstrap_command
from rl.runtime.cluster.transport import cluster_key, controller_address
from rl.runtime.mesh import together
from rl.runtime.monarch_mesh import ignore_faults, stop_processes
from rl.runtime.placement import HERE, Card, Placement
from rl.runtime.sizing.budget import Budget
from rl.tasks.loading import Section
from rl.terminal import printable

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Hosts:
    workers: Mapping[str, Worker]
    machines: Mapping[str, Machine]
    """The controller's own too."""
    reach: Reach


@contextlib.asynccontextmanager
async def open_hosts(
    config: Config,
    placement: Placement,
    setup: ModelSetup | None,
    scratch: Path,
    logs: Path | None,
    section: Section,
) -> AsyncIterator[Hosts]:
    """`scratch` is a folder of this run's own in the rendezvous folder."""
    address = controller_address(config)
    ignore_faults()
    wanted = {host: placement.gpus_on(host) for host in placement.hosts() if host != HERE}
    allocation = _allocation(config, wanted, logs or scratch, scratch)
    try:
        workers = await in_background(allocation.acquire)
        with (
            contextlib.closing(Tether(scratch)) as lock,
            tempfile.NamedTemporaryFile(prefix=".shared-", dir=logs or scratch) as mark,
        ):
            written = {lock.path: f"sync.rendezvous_dir ({scratch.parent})"}
            written |= {Path(mark.name): f"the run's folder ({logs.parent})"} if logs else {}
            expected = expectations(config, placement, setup, address, lock.path, written, section)
            found = await together(
                _survey(name, workers[name], expected[name], config.cluster.patience)
                for name in wanted
            )
        surveys = dict(zip(wanted, found, strict=True))
        _refuse_unfit(surveys)
        for name, survey in surveys.items():
            for doubt in survey.doubts:
                print(printable(f"warning: host {name}: {doubt}."), file=sys.stderr)
        _require_one_kind_of_scorer_gpu(placement, surveys)
        if setup and placement.device == "cuda":
            _check_memory(config, placement, setup, surveys)
        if logs:
            _record(logs, workers, surveys)
        machines = {name: survey.machine for name, survey in surveys.items()}
        if HERE in placement.hosts("trainer", "generator"):
            machines[HERE] = Machine(outward_endpoint(address, config.cluster.interface))
        reach = Reach(workers, scratch, config.cluster.patience)
        yield Hosts(workers, {HERE: Machine()} | machines, reach)
    finally:
        allocation.release()


def _allocation(config: Config, hosts: Mapping[str, int], logs: Path, scratch: Path) -> Allocation:
    if config.cluster.launcher == "workers":
        return RunningWorkers(config.cluster, hosts)
    key_file = scratch / "cluster.key"
    cluster_key(config.cluster).save(key_file)
    if config.cluster.launcher == "slurm":
        from rl.runtime.cluster.slurm import SlurmNodes

        return SlurmNodes(config.cluster, config.slurm, hosts, logs, key_file)
    from rl.runtime.cluster.kubernetes import KubernetesPods

    return KubernetesPods(config.cluster, config.kubernetes, hosts, logs, key_file)


async def _survey(name: str, worker: Worker, expected: Expectations, patience: float) -> Survey:
    process = worker.mesh.spawn_procs(name="survey", bootstrap_command=bootstrap_command({}))
    try:
        async with asyncio.timeout(patience):
            return await process.spawn("survey", SurveyActor).survey.call_one(expected)
    except ActorError as error:
        raise UsageError(f"host {name}: {error.exception}") from None
    except (SupervisionError, RuntimeError, ValueError, TimeoutError) as error:
        cause = " ".join(str(error).partition("Stack backtrace")[0].split()) or "no answer"
        raise RunError(
            f"host {name} did not start a process: {cause}. It needs kernelsmith in "
            f"{sys.executable}, and must reach this machine at {expected.controller} "
            "(cluster.address)."
        ) from None
    finally:
        await stop_processes(process)


def _refuse_unfit(surveys: Mapping[str, Survey]) -> None:
    if unfit := [name for name, survey in surveys.items() if survey.complaints]:
        others = f" {len(unfit) - 1} more: {', '.join(unfit[1:])}." * (len(unfit) > 1)
        complaints = "; ".join(surveys[unfit[0]].complaints)
        raise UsageError(f"host {unfit[0]} cannot take part: {complaints}.{others}")


def _require_one_kind_of_scorer_gpu(placement: Placement, surveys: Mapping[str, Survey]) -> None:
    cards = placement.cards("scorer")
    kinds = {surveys[host].gpus[gpu][0]: host for host, gpu in cards if host in surveys}
    if len(kinds) > 1:
        listed = ", ".join(f"{kind} on {host}" for kind, host in kinds.items())
        raise UsageError(
            f"the Scorer's GPUs differ ({listed}), so a reward would depend on which one timed it."
        )


def _check_memory(
    config: Config, placement: Placement, setup: ModelSetup, surveys: Mapping[str, Survey]
) -> None:
    sizes = {
        Card(name, gpu): size
        for name, survey in surveys.items()
        for gpu, (_, size) in enumerate(survey.gpus)
    }
    Budget.of(config, placement, setup, sizes).enforce()


def _record(logs: Path, workers: Mapping[str, Worker], surveys: Mapping[str, Survey]) -> None:
    hosts = {
        name: {
            "address": workers[name].address[0],
            "cpu_cores": survey.machine.cores,
            "gpus": [model for model, _ in survey.gpus],
        }
        for name, survey in surveys.items()
    }
    record = {"format_version": FORMAT_VERSION, "hosts": hosts}
    (logs / "hosts.json").write_text(json.dumps(record, indent=2))
