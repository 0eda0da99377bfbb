import re
import subprocess
import sys

import pytest

from rl.config.files import load_config
from rl.config.flags import flag_sections, parse_command_line
from rl.errors import UsageError
from tests.runs import ROOT


def parse(*flags):
    return parse_command_line(["--config", "quickstart", *flags], "train", "", {"--dry-run": ""})[0]


def test_flags_override_the_file_and_leave_the_rest():
    config = parse(
        *("--run.output-dir", "runs/a b", "--run.steps=3", "--trainer.learning_rate", "1e-4"),
        *("--tasks.ids", "a", "b", "--dry-run", "--sync.staging", "false", "--reward.slower", "-1"),
    )
    assert (config.run.output_dir, config.run.steps) == ("runs/a b", 3)
    assert (config.trainer.learning_rate, config.tasks.ids) == (1e-4, ("a", "b"))
    assert (config.sync.staging, config.reward.slower) == (False, -1)
    assert config.generator == load_config("quickstart").generator


def test_a_key_is_handed_out_only_if_it_is_named_even_at_its_default():
    flags = ["--optimize.samples=8", "--optimize.server", "None", "--tasks.ids", "a", "b"]
    sections = {"optimize": {"samples": 8, "server": None}, "tasks": {"ids": ("a", "b")}}
    assert flag_sections(flags) == sections


def test_a_length_in_epochs_replaces_the_files_in_steps():
    run = parse("--run.epochs", "2").run
    assert (run.steps, run.epochs) == (None, 2)


def test_none_returns_a_list_to_its_default():
    flags = ["--config", "one_gpu", "--tasks.levels", "None", "--tasks.sources", "None"]
    tasks = parse_command_line(flags, "train", "", {})[0].tasks
    assert load_config("one_gpu").tasks.levels == (1, 2)
    assert (tasks.levels, tasks.sources) == ((), ("level0",))


def test_none_unsets_only_a_key_that_may_be_unset():
    config = parse("--sync.rendezvous-dir", "None", "--run.output-dir", "None")
    assert (config.sync.rendezvous_dir, config.run.output_dir) == (None, "None")


def test_a_path_that_is_not_utf8_stays_as_it_was_typed():
    assert parse("--tasks.sources", "caf\udce9").tasks.sources == ("caf\udce9",)


def test_keys_that_must_agree_can_be_changed_together():
    config = parse("--run.bitwise", "--trainer.tp", "3", "--generator.tp", "3")
    assert config.run.bitwise and config.trainer.tp == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--run.stepz", "3"], 'unknown key "run.stepz". Did you mean "run.steps"?'),
        (["--run.steps", "many"], "--run.steps takes a whole number, not many."),
        (["--run.steps"], "not nothing"),
        (["--run.steps", "2.5"], "takes a whole number"),
        (["--run.output-dir", "a", "b"], "takes one string, not a b."),
        (["--trainer.betas", "0.9"], "takes a list of 2, each a number, not 0.9."),
        (["--sync.staging", "maybe"], "takes true or false"),
        (["--run.steps", "-1"], "must be 1 or more"),
        (["--trainer.learning-rate", "inf"], "must be a number"),
        (["stray"], 'unexpected argument "stray"'),
    ],
)
def test_a_bad_flag_is_named(flags, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        parse(*flags)


def test_help_lists_the_keys_without_importing_anything_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rl.main", "--help"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "--trainer.learning-rate" in result.stdout
    assert not re.search(r"\| +(torch|monarch|transformers)$", result.stderr, re.MULTILINE)
