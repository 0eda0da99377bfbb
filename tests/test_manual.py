"""The manual's commands name only programs, flags, config keys and shipped configs that exist."""

import argparse
import importlib.util
import re
import runpy
import shlex
import shutil
import signal
import sys

import pytest

from benchmarks import needs
from docs import make_reference
from rl.commands import optimize
from rl.config import flags
from tests.runs import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OURS = re.compile(r"(?:\./run )?(?:kernelsmith|python -m (rl[\w.]*|benchmarks[\w.]*))(?: |$)(.*)")
READERS_OWN_CONFIGS = ("run.toml", "X.toml")

pytestmark = [pytest.mark.timeout(90), pytest.mark.filterwarnings("ignore:.* found in sys.modules")]


def commands_in(text):
    """Those in a sentence count only with a flag: without one they may be just a name."""
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", " ")
    inline = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    named = [each for each in inline if " --" in each or "benchmarks." in each]
    lines = [*blocks.splitlines(), *(" ".join(each.split()) for each in named)]
    return [line for line in lines if OURS.fullmatch(line)]


WRITTEN = [page for page in PAGES if page != make_reference.PAGE]
COMMANDS = sorted({each for page in WRITTEN for each in commands_in(page.read_text())})


class Understood(BaseException):
    """Ends a command once it has read its arguments, before it does any work."""


@pytest.fixture
def understands(tmp_path, monkeypatch):
    def stop_after(owner, name):
        reader = getattr(owner, name)

        def read(*arguments, **options):
            reader(*arguments, **options)
            raise Understood

        monkeypatch.setattr(owner, name, read)

    stop_after(argparse.ArgumentParser, "parse_args")
    stop_after(argparse.ArgumentParser, "parse_intermixed_args")
    stop_after(flags, "apply_overrides")
    stop_after(optimize, "load_config")
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(needs, "require_package", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    for folder in ("configs", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    for name in READERS_OWN_CONFIGS:
        shutil.copy(ROOT / "configs/quickstart.toml", name)
    (tmp_path / "CHECKOUT/src/kernelbench").mkdir(parents=True)
    (tmp_path / "CHECKOUT/src/kernelbench/eval.py").touch()

    def check(command):
        module, rest = OURS.fullmatch(command).groups("rl")
        arguments = shlex.split(rest.replace("SHAPE", "qwen2.5-1.5b"), comments=True)
        if not arguments:
            return importlib.util.find_spec(module) is not None
        monkeypatch.setattr(sys, "argv", [module, *arguments])
        try:
            runpy.run_module(module, run_name="__main__")
        except Understood:
            return True
        except SystemExit:
            return False
        raise AssertionError("the command ran without reading its arguments")

    return check


@pytest.mark.parametrize("command", COMMANDS)
def test_a_documented_command_is_understood(understands, command, capsys):
    assert understands(command), capsys.readouterr().err


@pytest.mark.parametrize(
    "command",
    [
        "kernelsmith judge softmax kernel.py",
        "kernelsmith score softmax kernel.py --jsonl",
        "kernelsmith train --config slowstart",
        "./run python -m rl.main --config quickstart --run.stride 3",
        "python -m benchmarks.scorer.soak --seconds 4",
        "python -m benchmarks.scorer.bath",
    ],
)
def test_a_stale_command_would_be_noticed(understands, command):
    assert commands_in(f"Run:\n\n```sh\n{command}\n```\n") == [command]
    assert not understands(command)


def test_the_reference_is_what_the_code_makes():
    stored = make_reference.PAGE.read_text(encoding="utf-8")
    assert stored == make_reference.reference(), "Run `python -m docs.make_reference`."
