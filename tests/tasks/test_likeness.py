"""What is held out, and what counts as the same problem."""

import pytest

from rl.config.schema import from_tables
from rl.errors import UsageError
from rl.tasks.likeness import by_mark, gist, quoted, twins
from rl.tasks.loading import load_tasks, training_tasks
from rl.tasks.model_code import model_gist
from tests.toy_task import WriteLetters

PROBLEM = """\
import torch

rows = 8


class Model(torch.nn.Module):
    def forward(self, x):
        y = x * 2.0
        return torch.sin(y)


def get_inputs():
    return [torch.randn(rows, 8)]
"""
COPIES = {
    "commented": PROBLEM.replace("        y =", "        # Twice.\n\n        y ="),
    "documented": PROBLEM.replace("x):\n", 'x: torch.Tensor):\n        """Sine."""\n'),
    "renamed": PROBLEM.replace("y =", "twice =").replace("(y)", "(twice)"),
    "resized": PROBLEM.replace("rows = 8", "rows = 64"),
    "imported": PROBLEM.replace("torch.", "").replace(
        "import", "from torch import sin, nn, randn #"
    ),
    "aliased": PROBLEM.replace("torch", "th").replace("import", "import torch as"),
    "annotated": "from torch import Tensor\n" + PROBLEM.replace("y =", "y: Tensor ="),
    "windows": PROBLEM.replace("\n", "\r\n"),
}
OTHERS = {"thrice": PROBLEM.replace("2.0", "3.0"), "cosine": PROBLEM.replace("sin", "cos")}


@pytest.fixture
def problems(tmp_path):
    for name, source in ({"original": PROBLEM} | COPIES | OTHERS).items():
        (tmp_path / f"{name}.py").write_bytes(source.encode())
    return {"sources": [str(tmp_path)]}


def test_a_copy_is_known_by_what_it_computes(problems):
    tasks = load_tasks(from_tables({"tasks": problems}))
    assert set(twins(tasks, by_mark({"it": tasks["original"]}))) == {"original", *COPIES}


def test_a_problem_that_is_held_out_takes_its_copies_out_of_training(problems):
    config = from_tables({"tasks": problems, "eval": {"ids": ["orig*"], "every": 1}})
    assert set(load_tasks(config)) == {*OTHERS, "eval/original"}
    assert set(load_tasks(config, "eval")) == {"original"}


def test_a_share_is_held_out_of_every_stage_whatever_its_levels_and_seed():
    def config(seed=0, **tasks):
        tables = {"tasks": {"sources": ["generated/train:120"], **tasks}, "run": {"seed": seed}}
        return from_tables(tables | {"eval": {"share": 0.1}, "sft": {"levels": [1]}})

    held = load_tasks(config(), "eval")
    assert {task.level for task in held.values()} == {1, 2, 3, 4, 5, 6} and len(held) < 40
    narrow = config(seed=5, levels=[2])
    assert set(load_tasks(narrow, "eval")) == {id for id in held if held[id].level == 2}
    for trained in (training_tasks(narrow), load_tasks(narrow, "sft")):
        assert trained and not twins(held, by_mark(trained))


def test_a_share_is_of_that_size():
    config = from_tables({"eval": {"share": 0.25}})
    assert (len(training_tasks(config)), len(load_tasks(config, "eval"))) == (18, 6)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"eval": {"ids": ["*"]}}, "eval.ids leaves nothing to train on"),
        ({"eval": {"ids": ["L0_sine"]}}, 'Did you mean "L0_sin"'),
        ({"eval": {"share": 0.5}, "tasks": {"ids": ["L0_sin"]}}, "two or more unlike tasks"),
        ({"eval": {"share": 0.5, "sources": ["core"]}}, "Keep one"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(tables, message):
    with pytest.raises(UsageError, match=message):
        load_tasks(from_tables(tables))


def test_matrix_products_of_other_sizes_are_other_problems():
    tasks = load_tasks(from_tables({"tasks": {"sources": ["gemm"]}}))
    assert len(set(map(gist, tasks.values()))) == len(tasks)


@pytest.mark.parametrize(
    "text",
    [
        f"Port:\n```py\n{COPIES['renamed']}```\nThanks",
        f"Port this.\n{PROBLEM}\nThanks",
        f"Port:\n```py\n{COPIES['documented'].partition('def get_inputs')[0]}```",
        f"Port this.\n{COPIES['renamed'].partition('def get_inputs')[0]}\nThanks",
    ],
)
def test_a_problem_is_found_in_a_chat_of_other_words(problems, text):
    tasks = load_tasks(from_tables({"tasks": problems | {"ids": ["original", *OTHERS]}}))
    assert quoted(tasks, [("line 1", "hello"), ("line 2", text)]) == {"original": "line 2"}


def test_a_question_is_found_without_its_template_and_not_in_a_longer_one():
    questions = [f"{count} crates hold 600 nails. How many does one hold, then" for count in "23"]
    tasks = {each[0]: WriteLetters(f"Solve: {each} {each[0]}? Be brief.") for each in questions}
    assert quoted(tasks, [("a", "hi"), ("b", f"Q: {questions[1]} 3?")]) == {"3": "b"}
    level0 = load_tasks(from_tables({}))
    asked = level0["L0_scaled_sin"].prompt()
    assert quoted(level0, [("c", each["content"]) for each in asked]) == {"L0_scaled_sin": "c"}


LAYERS = """\
import torch.nn as nn

GAIN = 2


class Model(nn.Module):
    def __init__(self):
        super(Model, self).__init__()
        self.norm, self.dense = nn.LayerNorm(8), nn.Linear(8, 8)
        self.register_buffer("shift", torch.ones(8))

    def forward(self, x):
        return self.norm(self.dense(x)) * self.dense.bias + self.shift * GAIN
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("norm", "ln", True),
        ("shift", "offset", True),
        ("Model, self", "", True),
        ("nn.L", "torch.nn.L", True),
        ("import torch.nn as nn", "", True),
        ("torch.nn as", "flax.linen as", False),
        ("self.norm(self.dense(x))", "self.dense(self.norm(x))", False),
        (".bias", ".weight", False),
        ("GAIN = 2", "GAIN = 3", False),
    ],
)
def test_the_names_of_layers_do_not_count_and_their_use_does(old, new, same):
    assert old in LAYERS
    assert (model_gist(LAYERS.replace(old, new)) == model_gist(LAYERS)) == same
