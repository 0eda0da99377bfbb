"""Reads and writes config files."""

import codecs
import tomllib
from pathlib import Path

import tomli_w

from rl.config.root import Config
from rl.config.schema import from_tables, to_tables
from rl.errors import UsageError, did_you_mean

_PACKAGE = Path(__file__).parents[1]


def shipped_configs() -> dict[str, Path]:
    """By name. A wheel has them inside the package, a checkout beside it."""
    folder = (
        _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    )
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_config(name: str | Path) -> Config:
    """Read a TOML file or, where there is no such file, the shipped config of that name."""
    path = _locate(Path(name).expanduser())
    try:
        return from_tables(tomllib.loads(_decode(path.read_bytes())))
    except OSError as error:
        raise UsageError(f"{name}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{name}: not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{name}: not valid TOML: {error}.") from None
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None


def dump_config(config: Config) -> str:
    return tomli_w.dumps(to_tables(config))


def _locate(path: Path) -> Path:
    if path.exists():
        return path
    shipped = shipped_configs()
    if path.stem in shipped and path.parent in (Path(), Path("configs")):
        return shipped[path.stem]
    hint = did_you_mean(path.stem, shipped) or f" The shipped ones are {', '.join(shipped)}."
    raise UsageError(f"{path}: no such config file.{hint}")


def _decode(raw: bytes) -> str:
    # Windows PowerShell redirects to UTF-16, and Notepad may put a mark before UTF-8.
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return raw.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
