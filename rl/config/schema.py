"""Turns TOML tables into the typed sections, and refuses what does not fit."""

import dataclasses
import json
import os
import types
from collections.abc import Mapping
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from rl.config.root import Config
from rl.errors import UsageError, did_you_mean

SECTIONS: dict[str, Any] = get_type_hints(Config)
# Every dotted key, and its type.
KEYS: dict[str, Any] = {
    f"{name}.{entry.name}": get_type_hints(section)[entry.name]
    for name, section in SECTIONS.items()
    for entry in dataclasses.fields(section)
}
_LENGTHS = {"steps", "epochs"}
# The key that is meant where a section is given one bare value.
_MAIN_KEYS = {"model": "name", "tasks": "sources"}
_NOUNS = {bool: "true or false", int: "a whole number", float: "a number", str: "a quoted string"}


def from_tables(tables: Mapping[str, Any]) -> Config:
    sections = {}
    for name, table in tables.items():
        if name not in SECTIONS:
            if isinstance(table, dict):
                raise UsageError(f'unknown section "{name}".{did_you_mean(name, SECTIONS)}')
            raise unknown_key(name)
        if not isinstance(table, dict):
            raise UsageError(f'"{name}" must be a section. Write [{name}] above its keys.')
        values = {key: _checked(f"{name}.{key}", value) for key, value in table.items()}
        sections[name] = SECTIONS[name](**values)
    return Config(**sections)


def to_tables(config: Config) -> dict[str, dict[str, Any]]:
    """TOML has no null, so a key that is unset is left out."""
    return {
        name: {key: value for key, value in table.items() if value is not None}
        for name, table in dataclasses.asdict(config).items()
    }


def overridden(config: Config, sections: Mapping[str, Any]) -> Config:
    """With keys as flags or Python give them. None returns a key to its default."""
    tables = to_tables(config)
    for name, given in sections.items():
        if name not in SECTIONS:
            if isinstance(given, Mapping):
                raise UsageError(f'unknown section "{name}".{did_you_mean(name, SECTIONS)}')
            raise unknown_key(name)
        if isinstance(given, SECTIONS[name]):
            given = dataclasses.asdict(given)
        elif name in _MAIN_KEYS and isinstance(given, str | os.PathLike | list | tuple):
            given = {_MAIN_KEYS[name]: given}
        elif not isinstance(given, Mapping):
            raise UsageError(f"{name} takes a dict of its keys, not {type(given).__name__}.")
        if name == "run" and _LENGTHS & set(given):
            # A new length replaces the old, in whichever unit that was.
            given = dict.fromkeys(_LENGTHS) | dict(given)
        for key, value in given.items():
            if (dotted := f"{name}.{key}") not in KEYS:
                raise unknown_key(dotted)
            tables[name].pop(key, None)
            if value is not None:
                tables[name][key] = _as_in_toml(value, required_type(KEYS[dotted]))
    return from_tables(tables)


def _as_in_toml(value: Any, kind: Any) -> Any:
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple | range) else [value]
        return [_as_in_toml(item, None) for item in items]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def unknown_key(key: str) -> UsageError:
    section, _, leaf = key.rpartition(".")
    same_leaf = [known for known in KEYS if known.partition(".")[2] == leaf]
    if same_leaf:
        nearest = did_you_mean(key, same_leaf) or f' Did you mean "{same_leaf[0]}"?'
    elif _ABBREVIATIONS.get(leaf) in KEYS:
        nearest = f' Did you mean "{_ABBREVIATIONS[leaf]}"?'
    else:
        nearest = did_you_mean(key, KEYS) if section else ""
    return UsageError(f'unknown key "{key}".{nearest}')


# What other trainers call these, where spelling alone would suggest the wrong key.
_ABBREVIATIONS = {
    "lr": "trainer.learning_rate",
    "beta": "loss.kl_weight",
    "max_steps": "run.steps",
    "num_generations": "run.samples_per_prompt",
}


def required_type(kind: Any) -> Any:
    """`int` for `int | None`."""
    if get_origin(kind) in (Union, types.UnionType):
        return next(option for option in get_args(kind) if option is not type(None))
    return kind


def _checked(key: str, value: Any) -> Any:
    if key not in KEYS:
        raise unknown_key(key)
    kind = required_type(KEYS[key])
    adapter = TypeAdapter(kind, config=ConfigDict(strict=True, allow_inf_nan=False))
    try:
        return adapter.validate_python(tuple(value) if isinstance(value, list) else value)
    except ValidationError:
        shown = json.dumps(value, default=str, ensure_ascii=False)
        raise UsageError(f"{key} = {shown} must be {describe(kind)}.") from None


def describe(kind: Any) -> str:
    options = get_args(kind)
    if get_origin(kind) is Literal:
        return "one of " + ", ".join(f'"{option}"' for option in options)
    if get_origin(kind) is tuple:
        length = "" if options[-1] is Ellipsis else f" of {len(options)}"
        return f"a list{length}, each {describe(options[0])}"
    return _NOUNS[kind]
