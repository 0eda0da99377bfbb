"""What is to be optimised: a module, a function that makes one, or problems."""

import contextlib
import os
import pickle
import re
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from rl.errors import UsageError
from rl.graphs.flatten import Inputs, as_call, by_name, tensors_of
from rl.graphs.package.checking import copied
from rl.graphs.package.guard import remove
from rl.paths import user_path
from rl.problem import Problem
from rl.tasks.catalog import ProblemLike, find_problem, load_problems
from rl.tasks.plugins import explain, import_function


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    source: Problem | str | bytes
    """A problem, "file.py:function", or a pickle of a module and its inputs."""
    tf32: tuple[bool, bool] = (False, True)
    """Whether products, and whether convolutions, may use it."""
    gpu: int | None = None
    """Where a problem runs. A module runs where it is."""

    def examples(self) -> Iterator[tuple[nn.Module, dict[str, Any]]]:
        """This runs the user's code, so it is called `apart`."""
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = self.tf32
        if isinstance(self.source, Problem):
            yield from _examples_of(self.source, self.gpu)
            return
        torch.manual_seed(0)
        try:
            if isinstance(self.source, bytes):
                made = pickle.loads(self.source)
            else:
                made = import_function("optimize", self.source, ())()
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"{self.name} cannot be made: {explain(error)}") from None
        if not (
            isinstance(made, tuple | list) and len(made) == 2 and isinstance(made[0], nn.Module)
        ):
            raise UsageError(f"{self.name} must return a torch.nn.Module and its example inputs.")
        inputs = _checked(*made)
        if (device := tensors_of(inputs)[0].device).type == "cuda":
            torch.cuda.set_device(device)
        for weight in made[0].parameters():  # One that is frozen now may be trained later.
            weight.requires_grad_(weight.is_floating_point())
            if weight.requires_grad and not weight.any():  # Zeros would hide all that precedes it.
                nn.init.normal_(weight, std=0.1)
        yield made[0], inputs


def self_contained(subject: Subject) -> Subject:
    """With the user's classes and weights inside it, for a process that can read neither."""
    if isinstance(subject.source, Problem):
        return subject
    example = next(subject.examples())
    installed = re.compile(rf"{re.escape(sysconfig.get_path('stdlib'))}|.*(site|dist)-packages")
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        if os.path.isabs(file) and not installed.match(file) and name.partition(".")[0] != "rl":  # noqa: PTH117
            with contextlib.suppress(ValueError):  # It has another name too.
                cloudpickle.register_pickle_by_value(module)
    return replace(subject, source=_pickled(*example, "Ask no language model"))


def subjects_of(
    wanted: nn.Module | ProblemLike, inputs: Inputs | None, gpu: int | None
) -> list[Subject]:
    if isinstance(wanted, nn.Module):
        _checked(wanted, inputs)
        pickled = _pickled(wanted, inputs, 'Name a function that makes it, as "file.py:function"')
        # `allow_tf32` raises for whoever has set these.
        products, convolutions = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
        tf32 = products.fp32_precision == "tf32", convolutions.fp32_precision == "tf32"
        return [Subject(type(wanted).__name__, pickled, tf32)]
    if isinstance(wanted, str) and (named := re.fullmatch(r".+\.py:(\w+)", wanted)):
        return [Subject(named[1], wanted)]
    several = isinstance(wanted, str | os.PathLike) and os.path.isdir(user_path(os.fspath(wanted)))  # noqa: PTH112
    problems = load_problems([wanted]) if several else [find_problem(wanted)]  # type: ignore[list-item]
    return [Subject(each.id, each, (each.allow_tf32,) * 2, gpu) for each in problems]


def modes_of(model: nn.Module) -> Iterator[str]:
    """Puts it in the mode that it came in, and then in the other."""
    for _ in range(2):
        yield "train" if model.training else "eval"
        model.train(not model.training)


def inputs_inside(model: nn.Module, inputs: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Of each module that one call of the model calls, by path, the inputs of its first call."""
    found: dict[str, dict[str, Any]] = {}
    paths = {module: path for path, module in model.named_modules()}

    def note(module: nn.Module, args: Any, kwargs: Any) -> None:
        named = by_name(module, args) | kwargs
        found.setdefault(paths[module], tree_map_only(Tensor, Tensor.clone, by_name(module, named)))

    hooks = [module.register_forward_pre_hook(note, with_kwargs=True) for module in paths]
    try:
        with torch.no_grad():
            args, kwargs = copied(as_call(inputs), gradients=False)
            model(*args, **kwargs)
    except Exception as error:
        raise UsageError(f"the model fails on its example inputs: {explain(error)}") from None
    finally:
        for hook in hooks:
            hook.remove()
    return found


def _pickled(model: nn.Module, inputs: Any, remedy: str) -> bytes:
    kinds = {each: type(each) for each in model.modules()}  # It may have been optimised before.
    try:
        return cloudpickle.dumps((remove(model), inputs))
    except Exception as error:
        cause = explain(error)
        raise UsageError(
            f"the model cannot be copied to another process ({cause}). {remedy}."
        ) from None
    finally:
        for module, kind in kinds.items():
            module.__class__ = kind


def _checked(model: nn.Module, inputs: Any) -> dict[str, Any]:
    if isinstance(model, torch.jit.ScriptModule) or hasattr(model, "_orig_mod"):
        raise UsageError("the model is compiled or scripted. Give the plain module that it wraps.")
    if not isinstance(inputs, Tensor | tuple | list | dict) or not tensors_of(inputs):
        raise UsageError(
            "a model needs example inputs: a tensor, or a tuple or a dictionary with one in it."
        )
    if kinds := {each.device.type for each in tensors_of(inputs)} - {"cpu", "cuda"}:
        raise UsageError(f"the example inputs are on {min(kinds)}. Put them on a GPU or the CPU.")
    for name, weight in (*model.named_parameters(), *model.named_buffers()):
        if nn.parameter.is_lazy(weight):
            raise UsageError(f"the model's {name} is lazy. Call the model once first.")
        if weight.is_meta:
            raise UsageError(f"the model's {name} is on meta. Load its weights first.")
    return by_name(model, inputs)


def _examples_of(problem: Problem, gpu: int | None) -> Iterator[tuple[nn.Module, dict[str, Any]]]:
    # Importing these changes a setting of PyTorch's.
    from rl.scoring.verifier import scaling
    from rl.scoring.verifier.reference import Reference

    if gpu is not None:
        torch.cuda.set_device(gpu)
    for sizes in problem.shapes if gpu is not None else problem.cpu_shapes or problem.shapes:
        with torch.no_grad():
            if gpu is None and not problem.cpu_shapes:
                sizes = scaling.scale_down(problem, sizes, scaling.TARGET_ELEMENTS[0])[0]
            reference = Reference(problem, sizes, "cpu" if gpu is None else "cuda")
            model = reference.build(0)
        yield model, by_name(model, reference.inputs(0))
