"""Writes docs/reference.md from the code: `python -m docs.make_reference`."""

import argparse
import ast
import dataclasses
import importlib
import inspect
import json
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin
from unittest.mock import patch

import rl
from rl.__main__ import COMMANDS
from rl.config.schema import KEYS, SECTIONS, required_type

PAGE = Path(__file__).with_name("reference.md")
OPENING = """\
<!-- Made from the code by `python -m docs.make_reference`. Edit the docstrings and help there. -->
# Commands, keys and Python names

```sh
kernelsmith train --help
```

`kernelsmith` and `python -m rl` are the same program. `--section.key VALUE` stands for any of the
[keys](#keys), as in `--run.steps 3`.
"""
_KINDS = {bool: "true or false", int: "integer", float: "number", str: "string"}


class _AskedForHelp(BaseException):
    """Ends a command once it has built its parser, which is the only argument."""


def reference() -> str:
    parts = [OPENING, "## Commands\n"]
    for name, summary in COMMANDS.items():
        parts += _command(name, summary, _parser_of(name))
    parts.append("## Keys\n")
    for name, section in SECTIONS.items():
        parts += [f"### `[{name}]`\n", f"{_one_line(section.__doc__)}\n", _keys(name, section)]
    names = [(f"`rl.{name}`", _summary(getattr(rl, name))) for name in rl.__all__]
    parts += ["## Python\n", "`help()` on a name says more.\n", _table(("Name", "Is"), names)]
    return "\n".join(parts)


def _summary(public: object) -> str:
    return inspect.cleandoc(public.__doc__ or "").partition("\n\n")[0]


def _parser_of(command: str) -> argparse.ArgumentParser:
    def stop(parser: argparse.ArgumentParser, *_: object) -> None:
        raise _AskedForHelp(parser)

    with patch.object(argparse.ArgumentParser, "print_help", stop), patch("signal.signal"):
        try:
            importlib.import_module(f"rl.commands.{command}").main(["--help"])
        except _AskedForHelp as asked:
            return asked.args[0]
    raise AssertionError(f"kernelsmith {command} --help showed no help")


def _command(name: str, summary: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    """From the parser's actions, as its own text varies with Python and the terminal's width."""
    actions = [each for each in parser._actions if each.dest != "help"]
    for group in actions:
        if isinstance(group, argparse._SubParsersAction):
            for choice in group._get_subactions():
                part = group.choices[choice.dest]
                yield from _command(f"{name} {choice.dest}", choice.help or "", part)
            return
    text = parser.description or f"{summary[0].upper()}{summary[1:]}."
    yield f"### `kernelsmith {name}`\n"
    yield _one_line(f"{text} {parser.epilog or ''}") + "\n"
    if parser.usage:
        yield f"Usage: `{_one_line(parser.usage % {'prog': parser.prog})}`\n"
    rows = [(f"`{_spelling(each)}`", (each.help or "") % vars(each)) for each in actions]
    yield _table(("Argument", "Meaning"), rows)


def _spelling(action: argparse.Action) -> str:
    value = "|".join(map(str, action.choices or ())) or action.metavar or action.dest.upper()
    words = [*action.option_strings[-1:], *([] if action.nargs == 0 else [str(value)])]
    return " ".join(words) + (" ..." if action.nargs in ("*", "+") else "")


def _keys(name: str, section: type) -> str:
    meanings, defaults = _docstrings(section), dataclasses.asdict(section())
    rows = [
        (
            f"`{name}.{key}`",
            _kind(required_type(KEYS[f"{name}.{key}"])),
            "unset" if value is None else f"`{json.dumps(value)}`",
            meanings[key],
        )
        for key, value in defaults.items()
    ]
    return _table(("Key", "Takes", "Default", "Meaning"), rows)


def _docstrings(section: type) -> dict[str, str]:
    found = {}
    for owner in reversed(section.__mro__[:-1]):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                    found[key] = text
    return found


def _kind(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return ", ".join(f"`{option}`" for option in get_args(kind))
    if get_origin(kind) is tuple:
        return f"list ({_kind(get_args(kind)[0])})"
    return _KINDS[kind]


def _table(head: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [head, ("---",) * len(head), *rows]
    cells = ([_one_line(cell).replace("|", r"\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def _one_line(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
