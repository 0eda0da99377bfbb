"""Reads and writes config files."""

import codecs
import tomllib
from pathlib import Path

import tomli_w

from rl.config.root import Config
from rl.config.schema import from_tables, to_tables
from rl.errors import UsageError, did_you_mean
from rl.paths import user_path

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
    try:
        text = _decode(path.read_bytes())
        if not (tables := tomllib.loads(text)):
            raise UsageError("the file sets nothing.")
        return from_tables(tables)
    except OSError as error:
        raise UsageError(f"{name}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{name}: not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        pasted = " It holds no-break spaces or curly quotes." if set(text) & set("\xa0“”") else ""
        raise UsageError(f"{name}: not valid TOML: {error}.{pasted}") from None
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


def _decode(raw: bytes) -> str:
    # Windows PowerShell redirects to UTF-16, and Notepad may put a mark before UTF-8.
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return raw.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
