"""Finds each problem's kernel in a folder of them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

from rl.errors import UsageError
from rl.paths import some_of
from rl.run_folder.best_kernels import module_name
from rl.scoring.submissions import without_guard
from rl.tasks.folders import LEVEL_FOLDER
from rl.text_files import read_python

_LEVELED = re.compile(r"L([0-9]+)_(([0-9]*).*)", re.DOTALL)


def read_kernels(folder: Path, ids: Collection[str], warn: Callable[[str], None]) -> dict[str, str]:
    """Each problem's code: empty where it has no file, or leaving out the hard ones would pay."""
    files = _files(folder)
    chosen = _matched(files, ids)
    if not chosen:
        raise UsageError(
            f"{folder} has no file named after one of the problems, such as {next(iter(ids))}.py."
        )
    if len(chosen) < len(ids):
        warn(f"{len(ids) - len(chosen)} of {len(ids)} problems have no file, and count as failed.")
    if unused := sorted(files.keys() - chosen.values()):
        warn(f"{folder}: passing over {some_of(unused, folder)}, as no chosen problem needs that.")
    kernels, guarded = dict.fromkeys(ids, ""), list[str]()
    for id, file in chosen.items():
        try:
            kernels[id] = without_guard(read_python(file, lenient=True), file, guarded.append)
        except UsageError as error:
            warn(f"{error} {id} counts as failed.")
    if guarded:
        warn(f"{folder}: judging {len(guarded)} kernel(s) alone, without the guard behind them.")
    return kernels


def _files(folder: Path) -> dict[Path, str]:
    """All that it and its level folders hold, each with the name that it goes by."""
    try:
        files = {path: path.name for path in folder.iterdir()}
        for path in list(files):
            if (level := LEVEL_FOLDER.fullmatch(path.name)) and path.is_dir():
                del files[path]
                prefix = f"L{int(level[1])}_"
                files |= {each: prefix + each.name.removeprefix(prefix) for each in path.iterdir()}
    except OSError as error:
        raise UsageError(f"eval.kernels: {error.filename}: {error.strerror}.") from None
    return {path: name for path, name in files.items() if not path.name.startswith((".", "__"))}


def _matched(files: dict[Path, str], ids: Collection[str]) -> dict[str, Path]:
    """Exact names go first. A name that two problems could have stands for neither."""
    chosen: dict[str, Path] = {}
    for spelt in (str, _loosely):
        free = {
            spelt(name): path
            for path, name in sorted(files.items(), reverse=True)
            if path.is_file() and path not in chosen.values()
        }
        names = {id: [spelt(f"{stem}.py") for stem in _stems(id)] for id in ids}
        uses = Counter(name for own in names.values() for name in set(own))
        for id, own in names.items():
            for name in own:
                if id not in chosen and name in free and (uses[name] == 1 or name == f"{id}.py"):
                    chosen[id] = free.pop(name)
    return chosen


def _stems(id: str) -> list[str]:
    """As named by hand, in a run's `kernels/`, by `rl optimize`, and by KernelBench's scripts."""
    stems = [id, module_name(id), f"{module_name(id)}_kernel"]
    if leveled := _LEVELED.fullmatch(id):
        level, stem, number = leveled.groups()
        stems += [stem, f"level_{level}_problem_{number}_sample_0_kernel"]
    return stems


def _loosely(name: str) -> str:
    """Windows ignores case, and macOS takes accents apart."""
    return unicodedata.normalize("NFC", name).casefold()
