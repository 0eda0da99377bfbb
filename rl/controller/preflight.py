"""Everything that can be checked before an actor starts."""

import datetime
import importlib.util
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import torch

from rl.config.root import Config
from rl.controller.sampling import Sampling
from rl.errors import UsageError
from rl.models.architecture import read_architecture
from rl.models.chat import ChatFormat
from rl.models.hub import fetch_description, fetch_weights
from rl.models.setup import ModelSetup
from rl.models.storage import check_weights
from rl.paths import user_path
from rl.run_folder.inputs import Inputs
from rl.run_folder.loggers.loggers import check_loggers
from rl.runtime.cluster.settings import check_cluster_settings
from rl.runtime.node.checks import check_node
from rl.runtime.placement import HERE, ROLES, Card, Placement, Role, place
from rl.runtime.sizing.budget import Budget
from rl.runtime.sizing.memory import GIB
from rl.tasks.loading import HELD_OUT, Section, load_tasks, reward_function
from rl.tasks.protocol import Task, prompt_of
from rl.training.objective import check_objective


@dataclass(frozen=True)
class Plan:
    placement: Placement
    setup: ModelSetup
    chat: ChatFormat
    tasks: Mapping[str, Task]
    """Those known at the start, by id."""
    date: datetime.date
    """The day that the chat template shows."""
    longest_prompt: int
    warnings: list[str]
    """What the config asks for and may not get."""

    def inputs(self, config: Config) -> Inputs:
        """This reads all the weights."""
        inputs = Inputs.of(config, self.tasks, self.setup.architecture.folder)
        return inputs.model_copy(update={"date": self.date})

    @property
    def gpu_names(self) -> list[str]:
        """Of those on this machine."""
        cards = set(self.placement.all_cards)
        return [torch.cuda.get_device_name(gpu) for host, gpu in sorted(cards) if host == HERE]


def prepare(
    config: Config,
    roles: Collection[Role] = ROLES,
    *,
    copies: int = 1,
    tasks: Mapping[str, Task] | None = None,
    sampling: Sampling | None = None,
    earlier: Inputs | None = None,
) -> Plan:
    """Check the config against this machine, the tasks and the model, and fetch the weights.
    A run that resumes keeps to the date and to the hub's commit of its `earlier` start.
    `tasks` and their `sampling` are by default those of training."""
    placement = choose_placement(config, roles)
    check_machine(placement)
    plan = check_model(config, placement, tasks or check_tasks(config), earlier, sampling)
    check_node(config, placement, plan.setup.architecture.head_size)
    Budget.of(config, placement, plan.setup, gpu_sizes(config, placement), copies=copies).enforce()
    ready_weights(config, plan.setup)
    return plan


def choose_placement(
    config: Config, roles: Collection[Role] = ROLES, *, hypothetical: bool = False
) -> Placement:
    """`hypothetical` takes a config that only makes sense on GPUs to mean GPUs."""
    device = config.run.device
    if device == "auto":
        meant_for_gpus = config.run.placement == "dedicated" or config.generator.tp > 1
        device = "cuda" if torch.cuda.device_count() or (hypothetical and meant_for_gpus) else "cpu"
    if device == "cpu" and config.run.bitwise:
        raise UsageError("run.bitwise matches vLLM's kernels, so it needs a GPU.")
    if device == "cpu" and config.sync.transport in ("cuda_ipc", "nccl"):
        raise UsageError(f'sync.transport = "{config.sync.transport}" needs GPUs. Use "auto".')
    placement = place(config, device, roles)
    check_cluster_settings(config, placement)
    meeting, elsewhere = config.sync.rendezvous_dir, hypothetical and placement.remote
    if meeting and not elsewhere and not user_path(meeting).is_dir():
        raise UsageError(f'sync.rendezvous_dir = "{meeting}" is not a folder.')
    return placement


def check_machine(placement: Placement) -> None:
    """This one. Other hosts are checked once the launcher has them."""
    if not (needed := placement.gpus_on(HERE)):
        return
    if (found := torch.cuda.device_count()) < needed:
        remedy = (
            'Use fewer ranks, or run.placement = "shared".' if found else 'Try run.device = "cpu".'
        )
        raise UsageError(
            f"the placement needs {needed} GPU{'s' * (needed > 1)}, "
            f"and this machine shows {found}. {remedy}"
        )
    if HERE in placement.hosts("generator") and importlib.util.find_spec("vllm") is None:
        raise UsageError(
            "this machine has a GPU, but vLLM is not installed. Install it with "
            "`pip install vllm==0.26.0` (the project's extra `vllm`), or pass --run.device cpu."
        )


def gpu_sizes(
    config: Config, placement: Placement, *, hypothetical: bool = False
) -> dict[Card, float]:
    """The bytes of each GPU, as far as they are known. A run believes this machine's own GPUs
    rather than the config; a `hypothetical` one, which may be meant for others, the config."""
    stated, sizes = config.cluster.gpu_memory_gib, {}
    measurable = not (hypothetical and stated) and (
        0 < placement.gpus_on(HERE) <= torch.cuda.device_count()
    )
    for card in placement.all_cards:
        if card.host == HERE and measurable:
            sizes[card] = float(torch.cuda.get_device_properties(card.gpu).total_memory)
        elif stated:
            sizes[card] = stated * GIB
    return sizes


def check_tasks(config: Config, section: Section = "tasks") -> dict[str, Task]:
    check_loggers(config.logging.tensorboard, config.logging.wandb_project)
    reward_function(config.reward)
    check_objective(config)
    return load_tasks(config, section)


def check_model(
    config: Config,
    placement: Placement,
    tasks: Mapping[str, Task],
    earlier: Inputs | None = None,
    sampling: Sampling | None = None,
) -> Plan:
    """Reads the model's config and tokenizer, and none of its weights."""
    earlier = earlier or Inputs()
    setup, chat = describe_model(config, placement, earlier)
    own, held_out = sampling or Sampling.of_training(config), Sampling.of_evaluation(config)
    lengths = {id: len(chat.encode(prompt_of(task))) for id, task in tasks.items()}
    longest: dict[Sampling, tuple[str, int]] = {}
    for id, length in sorted(lengths.items(), key=lambda item: -item[1]):
        longest.setdefault(held_out if id.startswith(HELD_OUT) else own, (id, length))
    needed, limit, lacks = 0, setup.context_length, []
    for each, (id, length) in longest.items():
        each.require_room(id, length, limit)
        feedback = chat.longest_feedback if each.turns > 1 else 0
        needed = max(needed, each.longest_episode(length, feedback))
        if lack := each.lack_of_room(id, length, feedback, limit):
            lacks.append(lack)
    scored_here = "scorer" in placement.ranks and not config.hosts.scorer_server
    if config.reward.preset == "log_speedup" and scored_here and not placement.gpus["scorer"]:
        lacks.append(
            'reward.preset = "log_speedup" pays for speed, but the Scorer has no GPU to time on. '
            "All correct replies will earn the same, so no speed can be learnt."
        )
    # No sequence can be longer than this, and the engine need not make room for more.
    setup = replace(setup, context_length=min(needed, limit))
    return Plan(placement, setup, chat, tasks, earlier.date, max(lengths.values()), lacks)


def describe_model(
    config: Config, placement: Placement, earlier: Inputs | None = None
) -> tuple[ModelSetup, ChatFormat]:
    earlier = earlier or Inputs()
    folder = fetch_description(earlier.pinned(config.model.name))
    architecture = read_architecture(folder)
    compiled = "trainer" in placement.ranks and config.trainer.compile
    architecture.check_arithmetic(bitwise=config.run.bitwise, compiled=compiled)
    for role in placement.ranks:
        if role != "scorer":
            tp = getattr(config, role).tp
            architecture.check_tp(f"{role}.tp", tp, replicates_kv=role == "generator")
        if role in ("trainer", "reference"):
            architecture.check_ep(f"{role}.ep", getattr(config, role).ep)
    limit = config.model.context_length or architecture.max_positions
    if limit > architecture.max_positions:
        raise UsageError(
            f"model.context_length = {limit} is more than the model's {architecture.max_positions}."
        )
    chat = ChatFormat(folder, config.model.thinking, earlier.date)
    return ModelSetup(architecture, placement.device, limit, chat.stop_tokens), chat


def ready_weights(config: Config, setup: ModelSetup) -> None:
    fetch_weights(config.model.name, setup.architecture.folder)
    check_weights(setup.architecture)
