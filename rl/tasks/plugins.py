"""Imports a user's function from the path that a config gives."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from rl.errors import UsageError, did_you_mean
from rl.paths import user_path


def import_function(key: str, path: str, parameters: tuple[str, ...]) -> Callable[..., Any]:
    """`path` is "package.module:function" or "file.py:function"; `key` is where it was set."""
    place, _, name = path.rpartition(":")
    if not place or not name:
        raise UsageError(f'{key} = "{path}" must be "module:function" or "file.py:function".')
    try:
        module = _import_file(Path(place)) if place.endswith(".py") else _import_module(place)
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


def _import_module(name: str) -> ModuleType:
    # The installed command, unlike `python -m`, does not look in the current folder.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def _import_file(file: Path) -> ModuleType:
    file = user_path(file).resolve(strict=True)
    name = f"kernelsmith_plugin:{file.with_suffix('')}".replace(".", "_")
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
