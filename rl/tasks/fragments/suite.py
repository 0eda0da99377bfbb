"""Fragments by source, their worked solutions, and the marks of a problem's own fragments."""

import importlib.metadata
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rl.config.table import TableConfig
from rl.errors import ProblemError, did_you_mean
from rl.problem import Problem
from rl.tasks.fragments.store import results_of

SUITE = "fragments"
# What a source cuts where it names no models.
MODELS = {
    "torchvision": "resnet18 resnext50_32x4d mobilenet_v3_small efficientnet_b0 convnext_tiny "
    "squeezenet1_1 shufflenet_v2_x0_5 regnet_y_400mf vit_b_32 swin_t alexnet",
    "timm": "resnetv2_50x1_bit seresnet18 ghostnet_100 repvgg_a0 poolformer_s12 mixer_s32_224 "
    "resmlp_12_224 convnextv2_atto mobilevit_xxs deit_tiny_patch16_224",
    "transformers": "llama gpt2 bert qwen3 gemma2 gpt_neox phi olmo2 vit",
}
_SOURCE = re.compile(rf"{SUITE}/(\w+)(?::([\w.-]+(?:,[\w.-]+)*))?")


def load_source(source: str) -> list[Problem]:
    """`source` is "fragments/LIBRARY[:MODEL,MODEL]"."""
    problems: dict[str, Problem] = {}
    for origin, record in _records(source):
        problem = Problem(
            record["id"], record["source"], origin, SUITE, 1, ({},), (record["small"],)
        )
        problems.setdefault(problem.id, problem)
    if not problems:
        raise ProblemError(f"{source} has no fragments: all its work is left to libraries.")
    return list(problems.values())


def solution_of(problem: Problem, stepwise: bool) -> str | None:
    """None for a fragment that is from no source, as those of `optimize` are."""
    if problem.suite != SUITE or not _SOURCE.fullmatch(problem.origin):
        return None
    own = (each for _, each in _records(problem.origin) if each["source"] == problem.source)
    return next((each["solutions"][stepwise] for each in own), None)


def marks_of_parts(problems: Iterable[Problem], settings: TableConfig) -> dict[str, str]:
    """The mark of each fragment that the problems are cut into, with its problem's id.

    Both layouts count, as a model may later be measured in the other.
    """
    size = settings.fragment_size
    jobs = [
        (x.id, {"source": x.source, "mode": x.mode, "library_ops": x.library_ops, "size": size})
        for x in problems
    ]
    found = results_of([job for _, job in jobs], [id for id, _ in jobs])
    return {mark: id for (id, _), marks in zip(jobs, found, strict=True) for mark in marks}


def _records(source: str) -> Sequence[tuple[str, dict[str, Any]]]:
    match = _SOURCE.fullmatch(source)
    if not match or (library := match[1]) not in MODELS:
        hint = did_you_mean(match[1], MODELS) if match else ""
        raise ProblemError(
            f'"{source:.80}" must be {SUITE}/LIBRARY or {SUITE}/LIBRARY:MODEL,MODEL, where the '
            f"library is one of {', '.join(MODELS)}.{hint}"
        )
    try:
        version = importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        raise ProblemError(
            f"{source} needs {library}, which is not installed. "
            "Install it, as with `pip install 'kernelsmith[fragments]'`."
        ) from None
    models = match[2].split(",") if match[2] else MODELS[library].split()
    origins = [f"{SUITE}/{library}:{model}" for model in models]
    jobs = [{"library": library, "version": version, "model": model} for model in models]
    found = zip(origins, results_of(jobs, origins), strict=True)
    return [(origin, record) for origin, records in found for record in records]
