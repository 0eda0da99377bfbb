"""What is particular to KernelBench and kernrl: where they keep problems, and their rules."""

from pathlib import Path
from typing import Any

KERNELBENCH = "kernelbench"
KERNRL = "kernrl"

# Where the level folders lie in a checkout of KernelBench, of OpenEnv, and of kernrl alone.
_PROBLEM_FOLDERS = ("KernelBench", "envs/kernrl/problems", "problems")

# These levels ask to fuse what surrounds a convolution or a product, not to rewrite cuDNN.
_LIBRARY_LEVELS = {KERNELBENCH: (2, 3, 4), KERNRL: (2, 3)}
_LIBRARY_OPS = ("convolution", "mm", "addmm", "bmm")


def problem_folder(folder: Path) -> Path:
    """The part of a checkout that holds its problems. Any other folder is returned as it is."""
    for relative in _PROBLEM_FOLDERS:
        if any(level.is_dir() for level in (folder / relative).glob("level[0-9]*")):
            return folder / relative
    return folder


def suite_of(level_folder: Path) -> str | None:
    """The public suite that a folder such as `level1` belongs to, if any."""
    parent = level_folder.parent
    if parent.name == "KernelBench":
        return KERNELBENCH
    if parent.name == "problems" and KERNRL in parent.parent.name:
        return KERNRL
    return None


def leveled_fields(name: str, level: int, suite: str | None) -> dict[str, Any]:
    """The fields of `Problem` that follow from a level, with ids as kernrl spells them."""
    fields: dict[str, Any] = {"id": f"L{level}_{name}", "level": level}
    if suite is not None:
        fields["suite"] = suite
        fields["library_ops"] = _LIBRARY_OPS if level in _LIBRARY_LEVELS[suite] else ()
    return fields
