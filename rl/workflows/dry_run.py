"""What `--dry-run` says of a run: its placement, its memory, and whether the config is valid."""

from rl.config.root import Config
from rl.controller.preflight import Plan, check_model, check_tasks, choose_placement, gpu_sizes
from rl.evaluation.overlap import check_held_out
from rl.models.hub import HubUnavailable
from rl.models.storage import check_weights
from rl.paths import user_path
from rl.run_folder.inputs import Inputs
from rl.runtime.sizing.budget import Budget
from rl.runtime.sizing.memory import GIB
from rl.tasks.loading import describe_tasks
from rl.terminal import printable

_USUAL_GPU_GIB = 80


def dry_run(config: Config, *, copies: int = 1, earlier: Inputs | None = None) -> None:
    """`copies` of the run share its GPUs. It would resume from `earlier`."""
    placement = choose_placement(config, hypothetical=True)
    tasks = check_tasks(config)
    note = check_held_out(config, tasks, begun=earlier is not None)
    print(placement.describe())
    if note:
        print(note)
    try:
        plan = check_model(config, placement, tasks, earlier)
        fits = not placement.gpus_needed or _check_memory(config, plan, copies)
        if user_path(config.model.name).is_dir():
            check_weights(plan.setup.architecture)
        for warning in plan.warnings:
            print(printable(f"warning: {warning}"))
        valid = "valid" if fits else "well formed, but is likely to run out of GPU memory"
        verdict = f"The config is {valid}. Its longest prompt has {plan.longest_prompt} tokens."
    except HubUnavailable as error:
        # Planning a job for a cluster must work from a laptop or a login node too.
        verdict = f"warning: the model's heads, context and memory were NOT checked: {error}"
    needs = f"needs {placement.gpus_needed} GPU(s)" if placement.gpus_needed else "on the CPU"
    chosen = describe_tasks(config.tasks, tasks)
    print(printable(f"{config.model.name} on {chosen}, {needs}.\n{verdict}"))


def _check_memory(config: Config, plan: Plan, copies: int) -> bool:
    """Whether the estimate fits."""
    placement = plan.placement
    known = gpu_sizes(config, placement, hypothetical=True)
    cards = set(placement.all_cards)
    assumed = dict.fromkeys(cards, _USUAL_GPU_GIB * GIB) | known
    budget = Budget.of(config, placement, plan.setup, assumed, copies=copies)
    print(budget.describe())
    if unknown := cards - known.keys():
        print(
            f"warning: {len(unknown)} GPU(s) cannot be seen from here, so they are taken to have "
            f"{_USUAL_GPU_GIB} GiB and are NOT checked. Set cluster.gpu_memory_gib."
        )
    Budget.of(config, placement, plan.setup, known, copies=copies).enforce()
    doubts = budget.doubts()
    for doubt in doubts:
        print(f"warning: {doubt}")
    return not doubts
