"""Reads and writes config files."""

from pathlib import Path

import tomli_w

from rl.config.root import Config
from rl.config.schema import from_tables, to_tables
from rl.errors import UsageError, did_you_mean
from rl.paths import user_path
from rl.text_files import read_toml

_PACKAGE = Path(__file__).parents[1]


def shipped_configs() -> dict[str, Path]:
    """By name. A wheel has them inside the package, a checkout beside it."""
    folder = (
        _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    )
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_config(name: str | Path) -> Config:
    """Read a TOML file or, where there is no such file, the shipped config of that name."""
    path = _locate(str(name))
    if not (tables := read_toml(path)):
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
