"""A run knows what it was made from, and every command that builds on it asks."""

import dataclasses
import datetime
import json
import shutil
import sys
import threading
from fractions import Fraction
from pathlib import Path

import pydantic
import pytest
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

from rl.__main__ import main
from rl.commands import rescore
from rl.config.files import load_config
from rl.config.schema import from_tables
from rl.controller.preflight import prepare
from rl.errors import RunError, UsageError
from rl.evaluation.gains import compare_runs
from rl.evaluation.overlap import trained_on
from rl.problem import Problem
from rl.run_folder.episodes import episode_record
from rl.run_folder.folder import RunFolder
from rl.run_folder.inputs import Inputs, hand_down, task_digests
from rl.run_folder.lessons import read_lessons
from rl.run_folder.warm_start import WarmStartFolder
from rl.tasks.kernels import KernelTask
from rl.tasks.loading import load_tasks
from rl.tasks.plugin_files import plugin_files
from tests.episodes import group_of
from tests.fake_runs import at, fake_run
from tests.tasks.test_likeness import OTHERS, PROBLEM
from tests.toy_task import WriteLetters, toy_settings

REWARD = """\
def pay(task, reply, verdict):
    if task is None:
        import bonus
    return verdict.reward
"""


@pytest.fixture(autouse=True)
def no_plug_in_stays():
    yield
    for name in [name for name in sys.modules if name.startswith("kernelsmith_plugin:")]:
        del sys.modules[name]


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def nudge_a_weight(model):
    weights = load_file(model / "model.safetensors")
    weights["model.norm.weight"][0] += 1
    save_file(weights, model / "model.safetensors", metadata={"format": "pt"})


@pytest.fixture
def project(tiny_model, tmp_path, monkeypatch):
    """The config of a run on the user's own files, with one step and two evaluations logged."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_model(), "base")
    files = {"train/twice.py": PROBLEM, "test/thrice.py": OTHERS["thrice"]}
    for name, text in (files | {"code/reward.py": REWARD, "code/bonus.py": "SIZE = 1"}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    config = from_tables(
        {
            "run": {"output_dir": "run", "device": "cpu", "steps": 2},
            "model": {"name": "base"},
            "tasks": {"sources": ["train"]},
            "reward": {"function": "code/reward.py:pay"},
            "eval": {"sources": ["test"], "every": 1},
        }
    )
    with (folder := RunFolder(config)).claim([]):
        [episode] = group_of(1.0, task="twice").episodes
        folder.append({"step": 1, "grad_norm": 1.0}, [episode_record(1, episode)])
        Path("run/eval").mkdir()
        for step in (0, 1):
            record = episode_record(step, group_of(float(step), task="eval/thrice").episodes[0])
            record["turns"][0]["completion"] = f"reply {step}"
            Path(f"run/eval/step-{step}.jsonl").write_text(json.dumps(record))
            folder.append_evaluation({"step": step, "levels": {}, "trained_on": 0})
    return config


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("code/reward.py", "verdict.reward", "1.0", r"the files of reward.function \(reward.py\)"),
        ("code/bonus.py", "1", "2", r"the files of reward.function \(bonus\)"),
        ("test/thrice.py", "3.0", "4.0", 'the source of "eval/thrice"'),
        ("train/twice.py", "rows = 8", "rows = 9", 'the source of "twice"'),
        ("base/config.json", '"llama"', '"qwen2"', r"its model \(config.json\)"),
        ("base/chat_template.jinja", "{%", " {%", r"its model \(chat_template.jinja\)"),
    ],
)
def test_an_edit_is_named_and_undoing_it_lets_the_run_go_on(project, file, old, new, named):
    original = Path(file).read_text()
    edit(Path(file), old, new)
    with pytest.raises(UsageError, match=named):
        RunFolder(project).check()
    Path(file).write_text(original)
    RunFolder(project).check()


def test_a_problems_settings_and_a_new_problem_count_and_a_move_does_not(project, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-moved")))
        RunFolder(project).check()
    Path("test/problems.toml").write_text("version = 1\nallow_tf32 = false")
    Path("train/cosine.py").write_text(OTHERS["cosine"])
    with pytest.raises(UsageError, match='the allow_tf32 of "eval/thrice", "cosine" is new'):
        RunFolder(project).check()


def test_a_field_that_problems_gain_counts_only_once_it_is_set():
    newer = dataclasses.make_dataclass("P", [("novel", int, 0)], bases=(Problem,), frozen=True)
    settings = from_tables({}).tasks
    old, unset, changed = (
        task_digests({"a": KernelTask(problem, settings)})
        for problem in (Problem("a", "s"), newer("a", "s"), newer("a", "s", novel=1))
    )
    assert old == unset != changed


def test_the_data_of_a_task_counts_and_its_tools_do_not():
    def digests(answer, steps):
        task = WriteLetters("a")
        task.answer, task.lock, task.itself = {"is": [answer]}, threading.Lock(), task
        task.config = from_tables({"run": {"steps": steps}})
        return task_digests({"a": task})

    assert digests(Fraction(1, 2), 1) == digests(Fraction(1, 2), 2) != digests(Fraction(1, 3), 1)


def test_a_plug_ins_modules_are_found_without_importing_any(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "own/__init__.py": "",
        "own/pay/__init__.py": "import json, torch, rl.types\nfrom . import size",
        "own/pay/size.py": "from ..units import metre\nimport importlib\n"
        "importlib.import_module('own_table')",
        "own/units.py": "import own.pay",
        "own/unused.py": "",
        "own_table.py": "raise SystemExit",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    found = plugin_files("own.pay:pay").values()
    assert {str(file.relative_to(tmp_path)) for file in found} == set(files) - {"own/unused.py"}


def test_replies_are_not_taught_as_the_answers_to_an_edited_problem(project):
    edit(Path("code/reward.py"), "verdict.reward", "1.0")
    assert len(read_lessons("run")) == 1
    edit(Path("train/twice.py"), "2.0", "5.0")
    with pytest.raises(UsageError, match='the source of "twice"'):
        read_lessons("run")


def test_a_gain_needs_the_same_problems_the_same_scorer_and_weights_that_moved(project, capsys):
    def gains(*flags):
        return main(["gains", "run", "--device", "cpu", *flags]), "".join(capsys.readouterr())

    assert "+100.0" in gains()[1]
    edit(Path("run/metrics.jsonl"), "1.0", "0.0")
    assert "no gain, as no step from 1 to 1 had a gradient" in gains()[1] and "+" not in gains()[1]
    assert json.loads(gains("--json")[1])["runs"]["run"]["gain"]["pass@1"] == [0, 0, 0]
    edit(Path("run/metrics.jsonl"), "0.0", "1.0")
    edit(Path("run/eval/step-1.jsonl"), "reply 1", "reply 0")
    assert "no gain, as each first reply is the same" in gains()[1]
    for step in (0, 1):
        edit(Path(f"run/eval/step-{step}.jsonl"), '_version": ""', f'_version": "{step}"')
    assert "other versions of the Scorer" in gains()[1]
    edit(Path("test/thrice.py"), "3.0", "4.0")
    status, said = gains()
    assert status == 2 and 'the source of "eval/thrice"' in said


@pytest.fixture
def hub(tiny_model, tmp_path, monkeypatch):
    """A function that points `main` of actor group/model, in the hub's cache, at a new commit."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub/models--team--model"

    def push(letter):
        snapshot = shutil.copytree(tiny_model(), repository / "snapshots" / (letter * 40))
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(snapshot.name)
        return snapshot

    return push


def test_a_run_keeps_its_commit_and_its_date_when_the_hub_and_the_day_move_on(hub, tmp_path):
    first = hub("a")
    edit(first / "chat_template.jinja", "{% for", "{{ strftime_now('%d %b %Y') }}{% for")
    folder = RunFolder(config := from_tables(toy_settings("team/model", tmp_path / "run")))
    began = prepare(config, earlier=Inputs(date=datetime.date(2024, 2, 29)))
    with folder.claim([], began.inputs(config)):
        folder.append({"step": 1}, [])
    hub("b")
    resumed = prepare(config, earlier=folder.earlier_inputs())
    folder.check(resumed.inputs(config))
    assert resumed.setup.architecture.folder == first
    assert "29 Feb 2024" in resumed.chat.encode(resumed.tasks["one"].prompt()).text


def test_a_warm_start_is_not_kept_for_another_base_model(hub, tmp_path):
    def folder(model, name):
        sft = {"output_dir": str(tmp_path / name)}
        return WarmStartFolder(from_tables(toy_settings(model, tmp_path / "run", sft=sft)))

    snapshot = hub("a")
    own = shutil.copytree(snapshot, tmp_path / "base")
    for each in (of_hub := folder("team/model", "a"), local := folder(own, "b")):
        each.begin([], snapshot)
        each.finish()
        assert each.up_to_date
    hub("b")
    nudge_a_weight(own)
    assert local.changes() == ["its model (model.safetensors)"]
    assert of_hub.changes() == [f"its model (the hub's commit was {'a' * 40}, and is {'b' * 40})"]
    assert folder(f"team/model@{'a' * 40}", "a").up_to_date


def test_adapters_are_merged_only_into_the_runs_own_model_with_its_own_settings(
    tiny_model, tmp_path, single_rank, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    base = shutil.copytree(tiny_model(), tmp_path / "base")
    sections = {"run": {"steps": 1}, "trainer": {"lora_rank": 2}, "loss": {"kl_weight": 0}}
    fake_run(toy_settings("base", tmp_path / "run", **sections))
    export = ["export", str(tmp_path / "run/checkpoints/step-00000001"), str(tmp_path / "out")]
    (tmp_path / "out.partial").mkdir()
    assert main(export) == 0 and (tmp_path / "out.partial").is_dir()
    assert Inputs.read(tmp_path / "out").trained == Inputs.read(tmp_path / "run").trained
    weights = (tmp_path / "out/model.safetensors").read_bytes()
    shutil.rmtree(tmp_path / "out")
    edit(tmp_path / "run/config.toml", "lora_alpha = 32", "lora_alpha = 320")
    monkeypatch.chdir(tmp_path / "run")
    assert main(export) == 0 and (tmp_path / "out/model.safetensors").read_bytes() == weights
    shutil.rmtree(tmp_path / "out")
    nudge_a_weight(base)
    assert main(export) == 2 and not (tmp_path / "out").exists()
    assert "a change in its model (model.safetensors)" in capsys.readouterr().err


def test_a_scorer_that_starts_again_does_not_pay_by_an_edited_reward(
    tiny_model, tmp_path, single_rank
):
    (reward := tmp_path / "reward.py").write_text(REWARD)

    async def edit_and_kill(call):
        edit(reward, "verdict.reward", "1.0")
        await call.mesh.stop()

    sections = {"reward": {"function": f"{reward}:pay"}, "loss": {"kl_weight": 0}}
    settings = toy_settings(tiny_model(), tmp_path / "run", **sections)
    with pytest.raises(RunError, match=r"scorer was started again after a change .*reward.py"):
        fake_run(settings, at("scorer", "score", 2, edit_and_kill))
    assert len((tmp_path / "run/metrics.jsonl").read_text().splitlines()) == 1


def test_nor_does_a_new_trainer_bring_edited_advantages(tiny_model, tmp_path, single_rank):
    (file := tmp_path / "own.py").write_text("def f(episodes):\n    return [[0.5]] * len(episodes)")

    async def edit_and_kill(call):
        edit(file, "0.5", "1.0")
        await call.mesh.stop()

    loss = {"advantages": f"{file}:f", "kl_weight": 0}
    settings = toy_settings(tiny_model(), tmp_path / "run", loss=loss)
    with pytest.raises(RunError, match=r"trainer was started again after a change .*own.py"):
        fake_run(settings, at("trainer", "step", 2, edit_and_kill))


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "is damaged"), ('{"tasks": 1}', "is wrong"), ('{"format_version": 2}', "a newer")],
)
def test_a_record_that_cannot_be_read_is_not_taken_for_none(project, content, message):
    Path("run/inputs.json").write_text(content)
    with pytest.raises(UsageError, match=message):
        RunFolder(project).check()


def test_evaluation_may_be_switched_on_and_is_recorded_from_then_on(tmp_path):
    def folder(every):
        tables = {"run": {"output_dir": str(tmp_path)}, "eval": {"share": 0.1, "every": every}}
        return RunFolder(from_tables(tables))

    for every in (0, 1, 0):
        with (each := folder(every)).claim([]):
            each.go_on()
            each.append({"step": 1}, [])
    wanted = load_tasks(from_tables({"eval": {"share": 0.1, "every": 1}}))
    assert Inputs.read(tmp_path).tasks == task_digests(wanted)


def test_an_edit_to_the_runs_own_config_is_seen_and_may_lengthen_it(project):
    def folder(**sections):
        return RunFolder(load_config("run/config.toml", **sections))

    Path("run/model").mkdir()
    edit(Path("run/config.toml"), "\nsteps = 2", "\nsteps = 9999")
    with (longer := folder(checkpoint={"keep": 7})).claim([]):
        assert not longer.finished
        longer.go_on()
    with pytest.raises(UsageError, match=r"run.steps was 9999"):
        RunFolder(project).check()
    edit(Path("run/config.toml"), "\nseed = 0", "\nseed = 1")
    with pytest.raises(UsageError, match=r"run.seed was 0, not 1"):
        folder().check()


class Key(pydantic.BaseModel, extra="allow"):
    letters: str = ""


class OwnKey:
    def __init__(self, letters):
        self.letters, self._began, self.lock = letters, id(self), threading.Lock()


@pytest.mark.parametrize("key", [lambda it: Key(letters=it), lambda it: Key(more=it), OwnKey])
def test_an_answer_counts_whatever_object_holds_it(key):
    tasks = {id: WriteLetters("a") for id in ("a", "again", "b")}
    for id, task in tasks.items():
        task.key = key(id[0])
    digests = task_digests(tasks)
    assert digests["a"] == digests["again"] != digests["b"]


def test_a_copied_model_knows_its_documents_and_hands_them_on(project):
    measured = load_tasks(load_config(tasks=["train", "test"]))
    excerpt = OTHERS["thrice"].partition("def get_inputs")[0]
    chat = [{"role": role, "content": "Port it."} for role in ("user", "assistant")]
    Path("a.jsonl").write_text(json.dumps({"messages": chat, "documents": [{"text": excerpt}]}))
    lessons = read_lessons("a.jsonl")
    assert set(trained_on(measured, "base", {}, lessons)) == {"thrice"}
    WarmStartFolder(load_config(model="base", sft={"output_dir": "warm"})).begin(lessons)
    hand_down(Path("warm"), Path("base"))
    with RunFolder(load_config(project, run={"output_dir": "next"})).claim([]):
        (copy := Path("copy")).mkdir()
        hand_down(Path("next"), copy)
    for folder in ("warm", "base", "next"):
        shutil.rmtree(folder)
    assert set(trained_on(measured, "copy", {})) == {"twice", "thrice"}
    assert not Inputs.read(copy).settings


def test_gains_and_rescore_go_by_the_record_and_not_by_an_edited_config(project, monkeypatch):
    def scorer(config, gpus):
        raise UsageError(f"reward.correct is {config.reward.correct}")

    edit(Path("run/config.toml"), "correct = 0.3", "correct = 0.9")
    monkeypatch.setattr("rl.evaluation.gains.Scorer", scorer)
    monkeypatch.setattr("rl.scoring.scorer.Scorer", scorer)
    with pytest.raises(UsageError, match=r"is 0\.3"):
        compare_runs([Path("run")], [0], print)
    with pytest.raises(UsageError, match=r"is 0\.3"):
        rescore.main(["run", "--device", "cpu"])
