"""Reads and writes config files."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from rl.config.root import Config
from rl.config.schema import from_tables, overridden, to_tables
from rl.errors import UsageError, did_you_mean
from rl.paths import user_path
from rl.text_files import read_toml

ConfigLike = str | os.PathLike[str] | Mapping[str, Any] | Config | None
_PACKAGE = Path(__file__).parents[1]


def shipped_configs() -> dict[str, Path]:
    """By name. A wheel has them inside the package, a checkout beside it."""
    folder = (
        _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    )
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_config(config: ConfigLike = None, **sections: Any) -> Config:
    """A checked config from a TOML file, a shipped config's name, TOML text or a dict of sections.

    With None, every key has its default. `sections` override it, as flags do: `run={"steps": 3}`,
    where None unsets a key. `model="x"` is short for `model={"name": "x"}`, and `tasks="x"`, or a
    list, for `tasks={"sources": ["x"]}`.
    """
    if isinstance(config, str | os.PathLike):
        config = _read(os.fspath(config))
    elif config is None or isinstance(config, Mapping):
        config = overridden(Config(), config or {})
    elif not isinstance(config, Config):
        kind = type(config).__name__
        raise UsageError(f"a config is a name, a path, TOML text or a dict, not {kind}.")
    return overridden(config, sections) if sections else config


def section(name: str, given: Any) -> Any:
    """One section, from its own class, a dictionary of its keys, or None for the defaults."""
    default = getattr(Config(), name)
    if isinstance(given, type(default)):
        return given
    return default if given is None else getattr(load_config(**{name: given}), name)


def _read(name: str) -> Config:
    if "\n" in name:
        name, tables = "the config", _parsed(name)
    else:
        tables = read_toml(_locate(name))
    if not tables:
        raise UsageError(f"{name}: the file sets nothing.")
    search = tables.get("optimize")
    # Run folders hold this former default, which is no consent to a server that is named later.
    serverless = isinstance(search, dict) and "server" not in search
    if serverless and tables["optimize"].get("api_key_variable") == "OPENAI_API_KEY":
        del tables["optimize"]["api_key_variable"]
    try:
        return from_tables(tables)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the config is not valid TOML: {error!s:.200}.") from None


def dump_config(config: Config) -> str:
    return tomli_w.dumps(to_tables(config))


def _locate(name: str) -> Path:
    if (path := user_path(name)).exists():
        return path
    shipped = shipped_configs()
    if path.stem in shipped and name in (path.stem, f"configs/{path.stem}.toml"):
        return shipped[path.stem]
    hint = did_you_mean(path.stem, shipped) or f" The shipped ones are {', '.join(shipped)}."
    raise UsageError(f"{path}: no such config file.{hint}")
