"""The recipe's options, through the real loop on fake meshes."""

from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import load_file

from rl.__main__ import main
from rl.config.files import load_config
from rl.config.schema import from_tables
from rl.errors import ProblemError, RunError, UsageError
from rl.evaluation.overlap import check_held_out
from rl.scoring.scorer import Scorer
from rl.tasks.loading import load_tasks
from rl.types import Verdict
from tests.fake_runs import fake_run
from tests.toy_task import toy_settings


@pytest.fixture
def run(tiny_model, tmp_path, single_rank):
    def run(name="run", **sections):
        sections.setdefault("loss", {"kl_weight": 0})
        return fake_run(toy_settings(tiny_model(), tmp_path / name, **sections))

    return run


def test_later_turns_see_the_feedback_and_only_replies_are_trained_on(run):
    result = run(rollouts={"turns": 3}, run={"steps": 1})
    [batch], chat = result.batches, result.plan.chat
    turns = [turn for episode in result.episodes for turn in episode["turns"]]
    assert len(batch.advantages) == len(turns) > 2 * len(result.episodes)
    assert batch.loss_mask.sum() == sum(turn["tokens"] for turn in turns)
    last = batch.sequence_ids == batch.sequence_ids[-1]
    assert chat.decode(batch.tokens[last & ~batch.loss_mask].tolist()).count("Try again.") == 2
    assert result.metrics[0]["logprob/abs_diff_max"] < 1e-4


def test_a_users_tasks_need_not_pickle_and_evaluation_gets_its_own(run):
    tasks = {"factory": "tests.toy_task:unpicklable_tasks"}
    result = run(tasks=tasks, run={"steps": 1}, eval={"every": 1, "sources": ["unseen "]})
    assert len(result.episodes) == 16 and result.eval[-1]["not_judged"] == 0
    assert set(result.eval[-1]["problems"]) == {"unseen one", "unseen two", "unseen three"}


def test_a_factory_that_gives_the_scorer_other_prompts_is_refused(run, tmp_path):
    (tmp_path / "unseeded.py").write_text(
        "import types, uuid\n"
        "def tasks(config):\n"
        "    said = [{'role': 'user', 'content': uuid.uuid4().hex}]\n"
        "    return [types.SimpleNamespace(id='a', prompt=lambda: said, score=lambda reply: 1)]\n"
    )
    with pytest.raises(UsageError, match='gave the Scorer another "a"'):
        run(tasks={"factory": f"{tmp_path}/unseeded.py:tasks"})


def test_a_run_too_short_for_the_usual_warning_still_says_that_it_learnt_nothing(run, capsys):
    run(run={"steps": 2}, reward={"function": "tests.toy_task:constant_reward"})
    assert capsys.readouterr().out.count("nothing was learnt") == 1


def test_a_strict_run_with_turns_and_refills_repeats_exactly(run):
    rollouts = {"turns": 2, "refill_groups": 1, "curriculum": True}
    first, second = (run(name, rollouts=rollouts, run={"steps": 2}) for name in ("a", "b"))
    assert first.episodes == second.episodes
    models = [each.folder.model / "model.safetensors" for each in (first, second)]
    assert models[0].read_bytes() == models[1].read_bytes()


@pytest.mark.parametrize("bound", [0, 2])
def test_generation_runs_ahead_by_the_staleness_bound_and_no_more(run, bound):
    result = run(
        rollouts={"max_staleness": bound}, run={"steps": 5}, trainer={"learning_rate": 1e-4}
    )
    ages = [each["step"] - 1 - each["turns"][0]["policy_version"] for each in result.episodes]
    assert min(ages) == 0 and max(ages) == bound
    assert max(line["replies/staleness"] for line in result.metrics) == bound


def test_flat_groups_are_replaced_within_the_bound_and_still_recorded(run):
    result = run(reward={"function": "tests.toy_task:flat_for_two"}, rollouts={"refill_groups": 2})
    assert any(episode["task"] == "two" for episode in result.episodes)
    assert [len(batch.advantages) for batch in result.batches] == [16] * 3
    assert all(batch.advantages.view(2, 8).any(dim=1).all() for batch in result.batches)

    flat = {"function": "tests.toy_task:constant_reward"}
    result = run("flat", reward=flat, rollouts={"refill_groups": 3}, run={"steps": 1})
    assert len(result.episodes) == (2 + 3) * 8


def test_evaluation_opens_and_closes_a_run_and_changes_nothing_in_it(run, capsys):
    plain, measured = run("plain"), run("measured", eval={"every": 2, "samples": 2})
    assert [line["step"] for line in measured.eval] == [0, 2, 3]
    assert set(measured.eval[0]["problems"]) == {"one", "two", "three"}
    assert measured.episodes == plain.episodes
    assert [line["trained_on"] for line in measured.eval] == [3] * 3
    assert capsys.readouterr().out.count("NOT held out: it trains on 3 of them") == 3


def test_what_is_held_out_is_never_trained_on_and_a_later_run_knows_what_was(run, tmp_path):
    first = run(eval={"every": 2, "samples": 2, "ids": ["two"]}, run={"steps": 2})
    assert {episode["task"] for episode in first.episodes} == {"one", "three"}
    assert [(*line["problems"], line["trained_on"]) for line in first.eval] == [("two", 0)] * 2

    def later(id):
        settings = toy_settings(first.folder.model, tmp_path, eval={"every": 1, "ids": [id]})
        return check_held_out(config := from_tables(settings), load_tasks(config), begun=False)

    assert later("two") == "Evaluating on 1 held out."
    with pytest.raises(UsageError, match=r'its "one" is like "one" of .*run/model in training'):
        later("one")


def test_a_run_made_longer_ends_as_one_that_was_long_from_the_start(run):
    whole = run("whole", run={"steps": 3})
    run(run={"steps": 2})
    longer = run(run={"steps": 3})
    assert len(longer.batches) == 1 and longer.episodes == whole.episodes
    assert (longer.folder.path / "model-1" / "model.safetensors").is_file()


def test_a_resume_refuses_other_tasks_and_changes_nothing(run, monkeypatch):
    first = run(run={"steps": 1})
    monkeypatch.setattr(
        "tests.toy_task.WriteLetters.prompt", lambda _: [{"role": "user", "content": "?"}]
    )
    with pytest.raises(UsageError, match="change in its tasks"):
        run(run={"steps": 2})
    assert (first.folder.path / "model").is_dir()
    assert load_config(first.folder.path / "config.toml").run.steps == 1


def test_a_resume_keeps_the_tasks_that_the_first_check_chose(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Scorer, "unfit", lambda *_: {"two": ["no memory"]})
        run(run={"steps": 1})
    assert {each["task"] for each in run(run={"steps": 2}).episodes} == {"one", "three"}
    monkeypatch.setattr(Scorer, "unfit", lambda *_: {"one": ["no memory"]})
    with pytest.raises(RunError, match="while one is unfit"):
        run(run={"steps": 3})


def test_a_run_with_nothing_fit_to_evaluate_on_is_refused(run, monkeypatch):
    unfit = {f"eval/{id}": ["no memory"] for id in ("one", "two", "three")}
    monkeypatch.setattr(Scorer, "unfit", lambda *_: unfit)
    with pytest.raises(ProblemError, match=r"every problem of \[eval\] is unfit"):
        run(eval={"every": 1})


@pytest.mark.parametrize("rank", [0, 2])
def test_an_exported_checkpoint_is_the_model_of_that_step(run, tmp_path, rank):
    folder = run(run={"steps": 1}, trainer={"lora_rank": rank}).folder.path
    assert main(["export", str(folder / "checkpoints/step-00000001"), str(tmp_path / "out")]) == 0
    exported, saved = (
        load_file(each / "model.safetensors") for each in (tmp_path / "out", folder / "model")
    )
    torch.testing.assert_close(exported, saved)


def test_exporting_what_is_no_checkpoint_names_the_newest(run, tmp_path, capsys):
    folder = run(run={"steps": 1}).folder.path
    for wrong in (folder, folder / "checkpoints", folder / "checkpoints/step-00000006"):
        assert main(["export", str(wrong), str(tmp_path / "out")]) == 2
        assert f"The newest is {folder}/checkpoints/step-00000001." in capsys.readouterr().err


def test_a_runs_kernel_file_has_pytorch_stand_in_where_it_was_not_verified(
    tiny_model, tmp_path, single_rank, monkeypatch
):
    code = "import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x): return 7\n"
    judge = Mock(workers=1, check=lambda _: [], judge=lambda *_: Verdict("correct", 1, code=code))
    monkeypatch.setattr("rl.scoring.judge.Judge", lambda *_: judge)
    sections = {"run": {"steps": 1, "samples_per_prompt": 2}, "loss": {"kl_weight": 0}}
    settings = toy_settings(tiny_model(), tmp_path / "run", **sections)
    folder = fake_run(settings | {"tasks": {"ids": ["L0_square"]}}).folder.path
    names = {"__name__": "kept"}
    exec((folder / "kernels/L0_square.py").read_text(), names)
    x = torch.tensor([3.0], requires_grad=True)
    with pytest.warns(UserWarning, match="PyTorch stands in"):
        names["ModelNew"]()(x).backward()
    assert x.grad == 6 and names["ModelNew"]().unguarded_forward(x) == 7


def test_expert_parallelism_without_experts_is_refused_before_the_run(run):
    with pytest.raises(UsageError, match=r"trainer\.ep = 2 needs experts"):
        run(trainer={"dp_shard": 2, "ep": 2})
