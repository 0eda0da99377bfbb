"""`kernelsmith export CHECKPOINT TARGET`: the model of a run that has not finished."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rl.config.files import load_config
from rl.errors import CheckpointError, RunError, UsageError
from rl.paths import user_path
from rl.run_folder.checkpoints import Checkpoints
from rl.terminal import printable


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="kernelsmith export",
        description="Write a checkpoint's weights as a model, for model.name or for vLLM.",
    )
    parser.add_argument("checkpoint", type=Path, help="RUN/checkpoints/step-N")
    parser.add_argument("target", type=Path, help="a folder that does not exist yet")
    options = parser.parse_args(arguments)
    checkpoint, target = options.checkpoint.resolve(), options.target
    settings = checkpoint.parent.parent / "config.toml"
    if not (checkpoint.is_dir() and settings.is_file()):
        raise UsageError(
            f"{options.checkpoint} is not a checkpoint in the folder of a run. "
            f"{_suggestion(options.checkpoint)}"
        )
    if target.exists() or target.is_symlink():
        raise UsageError(f"{target} exists already.")

    import torch

    from rl.models.architecture import read_architecture
    from rl.models.hub import fetch_description, fetch_weights
    from rl.models.storage import save_model
    from rl.run_folder.folder import recorded_config, unrecorded_model_changes
    from rl.run_folder.inputs import Inputs, hand_down
    from rl.training.checkpoint import first_damage
    from rl.training.export import weights_in

    run = settings.parent
    config, inputs = recorded_config(run), Inputs.read(run)
    try:
        state = Checkpoints(checkpoint.parent, config.checkpoint.keep).read(checkpoint)
        if damage := first_damage(checkpoint, state.get("files", {})):
            raise CheckpointError(damage)
    except CheckpointError as error:
        raise RunError(f"{checkpoint} is damaged: {error}.") from None
    # config.toml may say where the model has been moved to. Its content is checked.
    name, merged = load_config(settings).model.name, bool(config.trainer.lora_rank)
    if inputs and inputs.base:
        places = [each for each in (inputs.base, name) if user_path(each).is_dir()]
        fitting = (at for at in places if not inputs.base_changes(at, Path(at), weights=merged))
        name = next(fitting, places[0] if places else inputs.base)
    model = read_architecture(fetch_description(inputs.pinned(name) if inputs else name))
    if merged:
        fetch_weights(name, model.folder)
    if inputs:
        changes = inputs.base_changes(name, model.folder, weights=merged)
    else:
        changes = unrecorded_model_changes(run, name) if merged else []
    if changes:
        raise UsageError(
            f"{run} holds a run from before a change in {changes[0]}. "
            f"Put back in {name} what the run began from."
        )
    dtype = torch.float32 if state["setting"]["device"] == "cpu" else torch.bfloat16
    try:
        weights = weights_in(checkpoint, model, config.trainer)
        save_model(model.folder, target, weights, dtype, thinking=config.model.thinking)
        hand_down(run, target)
    except OSError as error:
        raise RunError(f"{target} cannot be written: {error.strerror}.") from None
    print(printable(f"wrote the model of step {state['step']} to {target}"))
    return 0


def _suggestion(given: Path) -> str:
    """For a run's folder, its folder of checkpoints, or a step that it does not hold."""
    for folder in (given / "checkpoints", given, given.parent):
        found = Checkpoints(folder, keep=1).newest_first()
        if found and (folder.resolve().parent / "config.toml").is_file():
            return f"The newest is {found[0]}."
    return "Name RUN/checkpoints/step-N."
