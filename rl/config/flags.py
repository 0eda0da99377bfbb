"""The command line of every command that takes a config: the file, then dotted overrides."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, get_origin

from pydantic import TypeAdapter, ValidationError

from rl.config.files import load_config, shipped_configs
from rl.config.root import Config
from rl.config.schema import KEYS, describe, overridden, required_type, unknown_key
from rl.errors import UsageError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See --help.")


def parse_command_line(
    arguments: Sequence[str], program: str, summary: str, switches: Mapping[str, str]
) -> tuple[Config, argparse.Namespace]:
    """`switches` are the command's own flags, each with its line of help."""
    parser = _Parser(
        prog=program,
        usage=f"{program} --config FILE [--section.key VALUE ...]"
        + "".join(f" [{switch}]" for switch in switches),
        description=summary,
        add_help=False,
        allow_abbrev=False,
    )
    names = ", ".join(shipped_configs())
    parser.add_argument("--config", metavar="FILE", help=f"a TOML file, or one of: {names}")
    for switch, line in switches.items():
        parser.add_argument(switch, action="store_true", help=line)
    if {"-h", "--help"} & set(arguments):
        import tyro

        parser.print_help()
        print("\nEvery key of the file is also a flag:\n", flush=True)
        markers = (tyro.conf.FlagConversionOff, tyro.conf.AvoidSubcommands)
        tyro.cli(Config, prog=program, args=["--help"], config=markers, description="")
    options, overrides = parser.parse_known_args(arguments)
    if options.config is None:
        raise UsageError(f"--config is missing. Give a TOML file, or one of: {names}.")
    return apply_overrides(load_config(options.config), overrides), options


def apply_overrides(config: Config, arguments: Sequence[str]) -> Config:
    return overridden(config, flag_sections(arguments))


def flag_sections(arguments: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Only the keys that the flags name, as `load_config` takes them."""
    sections: dict[str, dict[str, Any]] = {}
    for key, words in _split(arguments).items():
        section, name = key.split(".")
        sections.setdefault(section, {})[name] = _parse_value(key, words)
    return sections


def _split(arguments: Sequence[str]) -> dict[str, list[str]]:
    flags: dict[str, list[str]] = {}
    words: list[str] | None = None
    for argument in arguments:
        if argument.startswith("--"):
            spelling, equals, value = argument[2:].partition("=")
            key = spelling.replace("-", "_")
            if key not in KEYS:
                raise unknown_key(key)
            words = flags[key] = [value] if equals else []
        elif words is None:
            raise UsageError(f'unexpected argument "{argument}". Flags look like --run.steps 3.')
        else:
            words.append(argument)
    return flags


def _parse_value(key: str, words: list[str]) -> object:
    """One key at a time, so that keys which must agree are only checked once all are set."""
    kind = required_type(KEYS[key])
    is_list = get_origin(kind) is tuple
    if words == ["None"] and (is_list or kind != KEYS[key]):
        return None
    if kind is bool:
        words = words or ["true"]
    try:
        return TypeAdapter(kind).validate_python(words if is_list or len(words) != 1 else words[0])
    except ValidationError:
        wanted = describe(kind).replace("a quoted string", "one string")
        raise UsageError(f"--{key} takes {wanted}, not {' '.join(words) or 'nothing'}.") from None
