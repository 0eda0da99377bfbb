"""Imports a user's function from the path that a config gives."""

import contextlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import psutil

from rl.digests import file_digest
from rl.errors import UsageError, did_you_mean
from rl.paths import user_path
from rl.tasks.plugin_files import plugin_files

# For each module of a plug-in, the digests of all that plug-in's files when it was imported.
_imported_with: WeakKeyDictionary[ModuleType, dict[Path, str]] = WeakKeyDictionary()


def import_function(key: str, path: str, parameters: tuple[str, ...]) -> Callable[..., Any]:
    """`path` is "package.module:function" or "file.py:function"; `key` is where it was set."""
    place, _, name = path.rpartition(":")
    if not place or not name:
        raise UsageError(f'{key} = "{path}" must be "module:function" or "file.py:function".')
    try:
        _forget_edited(_modules(path))
        module = _import_file(Path(place)) if place.endswith(".py") else _import_module(place)
        files = _modules(path)
        digests = {file: file_digest(file) for file in files.values()}
        for each in files.keys() & sys.modules.keys():
            _imported_with.setdefault(sys.modules[each], digests)
    except (Exception, SystemExit) as error:  # The user's module may raise anything.
        raise UsageError(f'{key}: "{place}" does not import: {explain(error)}') from None
    function = getattr(module, name, None)
    if not callable(function):
        hint = did_you_mean(name, dir(module))
        raise UsageError(f'{key}: "{place}" has no function "{name}".{hint}')
    check_signature(f"{key}: {name}", function, parameters)
    return function


def check_signature(name: str, function: Callable[..., Any], parameters: tuple[str, ...]) -> None:
    if inspect.iscoroutinefunction(function):
        raise UsageError(f"{name} must be a plain function, not async.")
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        raise UsageError(f"{name} must take ({', '.join(parameters)}).") from None


def explain(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _modules(path: str) -> dict[str, Path]:
    """A plug-in's files, by their names in `sys.modules`."""
    return {
        _module_name(file) if name == file.name else name: file
        for name, file in plugin_files(path).items()
        if name != "__main__"
    }


def _forget_edited(files: dict[str, Path]) -> None:
    """Or a notebook would run the old code under the digest of the new."""
    for name in files.keys() & sys.modules.keys():
        module = sys.modules[name]
        if then := _imported_with.get(module):
            same = all(file.is_file() and file_digest(file) == then[file] for file in then)
            if same and files[name] in then:
                continue
        elif max(file.stat().st_mtime for file in files.values()) < psutil.Process().create_time():
            continue  # The user imported it, and it has not been edited since.
        del sys.modules[name]
        package, _, child = name.rpartition(".")
        getattr(sys.modules.get(package), "__dict__", {}).pop(child, None)
        with contextlib.suppress(OSError):  # Bytecode tells an edit only by its size and second.
            Path(importlib.util.cache_from_source(str(files[name]))).unlink()


def _module_name(file: Path) -> str:
    return f"kernelsmith_plugin:{file.with_suffix('')}".replace(".", "_")


def _import_module(name: str) -> ModuleType:
    # The installed command, unlike `python -m`, does not look in the current folder.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def _import_file(file: Path) -> ModuleType:
    file = user_path(file).resolve(strict=True)
    name = _module_name(file)
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
