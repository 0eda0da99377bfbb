"""Finds the files of a plug-in's code: its own, and those of the user's modules that it imports."""

import ast
import contextlib
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

from rl.paths import user_path

_OURS = __name__.partition(".")[0]


def plugin_files(path: str) -> dict[str, Path]:
    """By module name, for a `path` that `import_function` takes. The files are read, not run, so
    an import inside a function counts, and what this process has imported does not."""
    place = path.rpartition(":")[0]
    file = user_path(place).resolve() if place.endswith(".py") else None
    beside = [file.parent, Path.cwd()] if file else [Path.cwd()]
    # The plug-in's own package counts even where it is installed.
    own = None if file else place.partition(".")[0]
    found = {file.name: file} if file else {}
    names = list(_imported_by(file, "")) if file else [place]
    tried = set()
    for name in names:
        if name in tried:
            continue
        tried.add(name)
        names += filter(None, [name.rpartition(".")[0]])
        if module := _file_of(name, beside, own):
            found[name] = module
            names += _imported_by(
                module, name if module.stem == "__init__" else name.rpartition(".")[0]
            )
    return found


def _imported_by(file: Path, package: str) -> Iterator[str]:
    """Every name that may be a module."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (each.name for each in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                above = package.rsplit(".", level - 1)[0] if level else ""
                for each in names:
                    yield ".".join(filter(None, (above, module, each.name)))
            case ast.Call(
                func=ast.Attribute(attr="import_module") | ast.Name(id="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield name


def _file_of(name: str, beside: list[Path], own: str | None) -> Path | None:
    top, *rest = name.split(".")
    if top in ("", _OURS):
        return None
    for root in _roots(top) or [folder / top for folder in beside]:
        if top == own or not _installed(root):
            stem = root.joinpath(*rest)
            for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
                if file.is_file():
                    return file
    return None


def _roots(top: str) -> list[Path]:
    """Where an import would find a top-level module, without its suffix."""
    for finder in sys.meta_path:
        with contextlib.suppress(ImportError, AttributeError, ValueError):
            if spec := finder.find_spec(top, None):
                folders = list(map(Path, spec.submodule_search_locations or ()))
                return folders or [Path(spec.origin or top).with_suffix("")]
    return []


def _installed(root: Path) -> bool:
    packaged = {"site-packages", "dist-packages"} & set(root.parts)
    return bool(packaged) or root.is_relative_to(sysconfig.get_path("stdlib"))
