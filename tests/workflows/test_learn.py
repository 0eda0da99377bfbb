import asyncio
import json
import re

import pytest
import tomli_w

from rl.__main__ import main
from rl.config.files import dump_config, load_config
from rl.config.flags import apply_overrides
from rl.config.schema import from_tables
from rl.errors import UsageError
from rl.evaluation.overlap import check_held_out, require_unseen
from rl.run_folder.episodes import episode_record
from rl.run_folder.own_files import own_file
from rl.run_folder.progress import Progress
from rl.run_folder.warm_start import WarmStartFolder
from rl.tasks.catalog import find_problem
from rl.tasks.chats import Lesson
from rl.tasks.flat import flat_mark
from rl.tasks.generated import worked_solution
from rl.tasks.generated.levels import MODULES
from rl.tasks.generated.suite import flat_form
from rl.tasks.kernels import KernelTask
from rl.tasks.loading import load_tasks
from rl.workflows.learn import learn, require_held_out, table_rows
from rl.workflows.sft.job import check_data
from tests.episodes import group_of
from tests.timed import timed_verdict
from tests.toy_task import toy_settings


@pytest.mark.parametrize("source", ["generated/train:6", "generated/train:60:7"])
def test_training_problems_and_their_like_are_not_taken_for_held_out(source):
    config = load_config("learn")
    require_held_out(config)
    with pytest.raises(UsageError, match="not held out"):
        require_held_out(apply_overrides(config, ["--eval.sources", source]))


def test_the_training_problem_that_clashes_is_named():
    flags = ["--tasks.sources", "core", "--tasks.levels", "--eval.sources", "generated/test:12"]
    with pytest.raises(UsageError, match='is like "rms_norm" in training'):
        require_held_out(apply_overrides(load_config("learn"), flags))


def test_a_test_problem_in_a_chat_file_of_other_words_is_not_held_out(tmp_path):
    config = apply_overrides(load_config("learn"), ["--tasks.sources", "generated/train:6"])
    source = list(load_tasks(config, "eval").values())[7].problem.source
    asked = {"role": "user", "content": f"Make it fast:\n```python\n# Mine.\n{source}```"}
    chat = {"messages": [asked, {"role": "assistant", "content": "No."}]}
    (tmp_path / "a.jsonl").write_text(json.dumps(chat))
    config = apply_overrides(config, ["--sft.data", str(tmp_path / "a.jsonl")])
    for check in (require_held_out, check_data):
        with pytest.raises(UsageError, match=r'not held out.*a.jsonl, line 1" in training'):
            check(config)


def test_the_results_never_replace_a_file_of_the_users(tmp_path):
    def write(text):
        with own_file(tmp_path / "gains.json") as path:
            path.write_text(text)
        return path.name

    assert [write("first"), write("second")] == ["gains.json"] * 2
    (tmp_path / "gains.json").write_text("mine")
    assert [write("third"), write("fourth")] == ["gains-1.json"] * 2
    assert (tmp_path / "gains.json").read_text() == "mine"


def test_an_earlier_run_on_the_test_problems_is_no_data_for_a_warm_start(tmp_path):
    config = apply_overrides(load_config("learn"), ["--tasks.sources", "generated/train:6"])
    flags = ["--tasks.sources", "generated/test:6", "--tasks.example", "false"]
    (tmp_path / "config.toml").write_text(dump_config(earlier := apply_overrides(config, flags)))
    [episode] = group_of(1.0, task=next(iter(load_tasks(earlier)))).episodes
    (tmp_path / "episodes.jsonl").write_text(json.dumps(episode_record(1, episode)))
    with pytest.raises(UsageError, match=r'not held out.*episodes.jsonl, line 1" in training'):
        require_held_out(apply_overrides(config, ["--sft.data", str(tmp_path)]))


def test_a_warm_start_is_kept_when_only_the_settings_of_rl_change(tmp_path):
    config = apply_overrides(load_config("learn"), ["--sft.output-dir", str(tmp_path)])
    WarmStartFolder(config).begin([])
    WarmStartFolder(config).finish()

    def kept(flag):
        return WarmStartFolder(apply_overrides(config, [f"--{flag}"])).up_to_date

    assert all(map(kept, ("tasks.levels=6", "trainer.learning-rate=1", "trainer.schedule=linear")))
    assert not any(map(kept, ("sft.levels=1", "tasks.example=false", "run.seed=5")))
    assert not any(map(kept, ("trainer.lora-rank=8", "trainer.warmup-steps=9")))


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "gone").symlink_to(tmp_path / "nowhere")
    config = apply_overrides(load_config("learn"), ["--sft.output-dir", str(tmp_path / "gone")])
    with pytest.raises(UsageError, match="gone/logs cannot be written"):
        WarmStartFolder(config).begin([])


def test_an_old_run_is_not_passed_off_as_the_result_of_other_data(tmp_path):
    def teach(reply):
        chat = [{"role": "user", "content": "say"}, {"role": "assistant", "content": reply}]
        (tmp_path / "data.jsonl").write_text(json.dumps({"messages": chat}))

    sft = {"data": [str(tmp_path / "data.jsonl")], "output_dir": str(tmp_path / "sft")}
    config = from_tables(toy_settings("m", tmp_path, sft=sft, eval={"sources": ["unseen "]}))
    teach("this")
    folder = WarmStartFolder(config)
    folder.begin([])
    assert folder.unfinished and not folder.up_to_date
    folder.finish()
    assert folder.up_to_date
    (tmp_path / "seed-0").mkdir()
    (tmp_path / "seed-0" / "metrics.jsonl").write_text("{}\n")
    teach("that")
    with pytest.raises(UsageError, match="began from another warm start"):
        asyncio.run(learn(config, Progress()))


@pytest.fixture
def rl_learn(tiny_model, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, reply in (("data.jsonl", "abc"), ("long.jsonl", "abc " * 10_000)):
        chat = [{"role": "user", "content": "say"}, {"role": "assistant", "content": reply}]
        (tmp_path / name).write_text(json.dumps({"messages": chat}))
    sft = {"data": [str(tmp_path / "data.jsonl")], "output_dir": str(tmp_path / "sft")}
    settings = toy_settings(tiny_model(), tmp_path / "run", sft=sft, eval={"sources": ["unseen "]})
    (tmp_path / "config.toml").write_text(tomli_w.dumps(settings))

    def run(*flags):
        before = set(tmp_path.iterdir())
        status = main(["learn", "--config", str(tmp_path / "config.toml"), *flags])
        assert set(tmp_path.iterdir()) == before
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize("dry", [[], ["--dry-run"]])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--generator.max-new-tokens", "100000"], "exceeds the context"),
        (["--eval.max-new-tokens", "100000"], "exceeds the context"),
        (["--eval.sources", "seen"], "not held out"),
        (["--sft.data"], "nothing to learn from"),
        (["--sft.data", "missing.jsonl"], "neither a file nor"),
        (["--sft.data", "long.jsonl"], "exceed the context"),
        (["--sft.worked-solutions", "true"], "no problem of [tasks] has one"),
        (["--sft.output-dir", "."], "is not empty"),
        (["--sft.output-dir", "data.jsonl/sft"], "data.jsonl is a file"),
        (["--sft.output-dir", "run/seed-0"], "is within the run"),
    ],
)
def test_what_would_stop_a_later_stage_is_refused_before_the_first(rl_learn, dry, flags, message):
    status, _, error = rl_learn(*flags, *dry)
    assert status == 2 and message in error


def test_seeds_that_train_together_must_fit_together(rl_learn):
    flags = ["--dry-run", "--run.device", "cuda", "--scorer.device", "cpu"]
    flags += ["--generator.kv-cache-gib", "50", "--cluster.gpu-memory-gib", "80"]
    flags += ["--learn.seeds", "0", "1"]
    status, out, _ = rl_learn(*flags)
    assert status == 0 and "The config is valid" in out
    alone = float(re.search(r"with ([\d.]+) of 80", out)[1])
    status, out, error = rl_learn(*flags, "--learn.together", "true")
    assert status == 2 and "learn.together = false" in error
    both = float(re.search(r"with ([\d.]+) of 80.0 for 2 runs", out)[1])
    assert both == pytest.approx(2 * alone, abs=0.15)


def test_the_speed_recipe_measures_on_shapes_that_it_never_trains_on_in_any_layout():
    require_held_out(config := load_config("learn_speed"))
    trained, measured = (
        {str(task.problem.shapes) for task in load_tasks(config, section).values()}
        for section in ("sft", "eval")
    )
    assert (len(trained), len(measured), trained & measured) == (80, 32, set())


def test_a_problem_whose_earlier_kernels_its_prompt_shows_is_not_held_out(tmp_path):
    def showing(id):
        [episode] = group_of(timed_verdict(1e-5), task=id).episodes
        (file := tmp_path / f"{id}.jsonl").write_text(json.dumps(episode_record(1, episode)))
        return load_config("learn_speed", tasks={"timed_kernels": [str(file)]})

    config = load_config("learn_speed")
    require_held_out(showing(config.tasks.ids[0]))
    with pytest.raises(UsageError, match=r"not held out.*timed_kernels"):
        require_held_out(showing(config.eval.ids[0]))


def test_no_problem_of_the_tables_benchmark_is_trained_on_even_in_the_half_left_out(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("rl.evaluation.overlap.marks_of_parts", lambda *_: {})
    (level := tmp_path / "KernelBench/level1").mkdir(parents=True)
    for name, id in (("2_even", "matvec"), ("3_odd", "softmax")):
        (level / f"{name}.py").write_text(find_problem(id).source)
    table = {"sources": [str(tmp_path)], "ids": ["L1_2_even"]}
    tasks = {"sources": ["core"], "ids": ["softmax"]}
    config = load_config(tasks=tasks, table=table)
    for check in (require_held_out, lambda x: check_held_out(x, load_tasks(x), begun=False)):
        check(load_config(config, tasks={"ids": ["relu"]}))
        with pytest.raises(UsageError, match='sources is not held out: its "L1_3_odd" is like'):
            check(config)


@pytest.mark.parametrize("level", [7, MODULES])
def test_a_lesson_on_a_fragment_of_the_benchmark_is_refused(monkeypatch, level):
    fragment = find_problem(f"gen2_train_L{level}_s0_0")
    parts = {flat_mark(flat_form(fragment)): "softmax"}
    monkeypatch.setattr("rl.evaluation.overlap.marks_of_parts", lambda *_: parts)
    config = load_config(table={"sources": ["core"]})
    reply = f"```python\n{worked_solution(fragment)}```" if level == MODULES else "No."
    lesson = Lesson(KernelTask(fragment, config.tasks).prompt(), reply, "mine.jsonl")
    with pytest.raises(UsageError, match=r'"softmax" is like "mine\.jsonl", in a fragment'):
        require_unseen(config, {}, [lesson])


def test_the_kernelbench_recipe_shows_no_example_and_leaves_the_odd_half_alone():
    config = load_config("learn_kernelbench")
    assert config.table.sources == ("kernelbench",) and not config.table.odd
    assert not config.tasks.example and not config.tasks.timed_kernels
    assert list(table_rows(config)) == ["base", "warm start", "RL, seed 0"]
