import os
import subprocess
import sys
from pathlib import Path

import pytest

from rl.errors import ProblemError, ScorerFault, UsageError
from rl.trl import KernelReward
from tests.chat_templates import OPENS_REASONING, tokenizer_with
from tests.runs import ROOT

SOLUTIONS = Path(__file__).parent / "solutions"
RELU = f"Here it is.\n\n```python\n{(SOLUTIONS / 'relu.py').read_text()}```"
ALWAYS_ZERO = """\
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return x - x

def get_inputs():
    return [torch.randn(100)]
"""


@pytest.fixture(scope="module")
def reward(tmp_path_factory):
    unfit = tmp_path_factory.mktemp("problems") / "always_zero.py"
    unfit.write_text(ALWAYS_ZERO)
    with pytest.warns(UserWarning, match="always_zero is unfit"):
        reward = KernelReward(["core", str(unfit)], ids=["relu", "tanh", "always_zero"], gpus=())
    with reward:
        yield reward


def said(content):
    return [{"role": "assistant", "content": content}]


def test_rows_ask_for_each_fit_problem(reward):
    relu, tanh = reward.rows()
    assert (relu["problem_id"], tanh["problem_id"]) == ("relu", "tanh")
    assert "torch.tanh(x)" in tanh["prompt"][-1]["content"]


def test_each_completion_is_judged_against_its_own_problem(reward):
    metrics = {}
    rewards = reward(
        prompts=[""] * 4,
        completions=[RELU, RELU, "I cannot.", RELU],
        completion_ids=[[0]] * 4,
        problem_id=["relu", "tanh", "relu", None],
        trainer_state=None,
        log_metric=metrics.__setitem__,
    )
    assert rewards == pytest.approx([0.4, 0.1, 0.0, None])
    assert metrics == {"kernels/correct_rate": pytest.approx(1 / 3)}


def test_chat_is_judged_by_the_models_last_message(reward):
    tool = {"role": "tool", "content": RELU}
    chats = [said("Let me see.") + said(RELU), said([{"text": RELU}]), [*said(None), tool]]
    assert reward(completions=chats, problem_id=["relu"] * 3) == pytest.approx([0.4, 0.4, 0.0])


def test_a_draft_earns_nothing_with_no_word_of_how_it_ended(reward):
    prompts = ["", "", "assistant: <think>\n"]
    drafts = [f"<think>{RELU}", RELU.removesuffix("```"), RELU]
    assert reward(drafts, ["relu"] * 3, prompts=prompts) == [0.0] * 3


class Trainer:
    """What is read of TRL's."""

    def __init__(self, tokenizer):
        self.processing_class, self.eos_token_ids = tokenizer, [3]

    def log(self, name, value):
        pass


@pytest.mark.parametrize("special", [(), ("<think>", "</think>")])
def test_the_trainers_tokenizer_shows_open_reasoning_and_cuts(reward, tmp_path, special):
    tokenizer = tokenizer_with(tmp_path, OPENS_REASONING, special)
    answer = f"Hm.</think>{RELU}"
    unclosed = answer.removesuffix("```")
    written = [(RELU, []), (RELU, [3]), (unclosed, []), (unclosed, [3]), (answer, [])]
    ids = [tokenizer.encode(text) + stop for text, stop in written]
    rewards = reward(
        prompts=[[{"role": "user", "content": "relu"}]] * 5,
        completions=[said(tokenizer.decode(each, skip_special_tokens=True)) for each in ids],
        completion_ids=ids,
        problem_id=["relu"] * 5,
        log_metric=Trainer(tokenizer).log,
    )
    assert rewards == pytest.approx([0.0, 0.0, 0.0, 0.4, 0.4])


def test_scorer_fault_is_left_out_rather_than_paid_nothing(reward, monkeypatch):
    def fail(*_):
        raise ScorerFault("no worker came up")

    monkeypatch.setattr("rl.trl.Judge.judge", fail)
    with pytest.warns(UserWarning, match="no worker came up"):
        assert reward(completions=[RELU], problem_id=["relu"]) == [None]


def test_data_set_must_name_fit_problems(reward):
    with pytest.raises(UsageError, match='"problem_id" column'):
        reward(completions=[RELU])
    with pytest.raises(ProblemError, match="not among"):
        reward(completions=[RELU], problem_id=["always_zero"])


def test_nothing_is_timed_while_any_rank_trains_or_times_on_that_gpu(tmp_path):
    own = {"TMPDIR": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", "tests.trl_rank"]
    ranks = [
        subprocess.Popen([*command, rank, tmp_path], cwd=ROOT, env=os.environ | own)
        for rank in "01"
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    log = (tmp_path / "log").read_text()
    assert log.count("timing begins\ntiming ends\n") == log.count("timing begins") == 8
    for end in range(len(log)):
        if log.startswith("timing begins", end):
            assert log.count("training begins", 0, end) == log.count("training ends", 0, end)
    assert log.endswith("training ends\n")


def test_trls_own_trainer_takes_a_step_with_it(reward, tiny_model, tmp_path, monkeypatch):
    """The model's samples are replaced, so that one of the two is right."""
    import trl
    from datasets import Dataset

    def sample(prompts, trainer):
        encode = trainer.processing_class.encode
        replies = [encode(text, add_special_tokens=False) for text in (RELU, "I cannot.")]
        prompt_ids = [encode("relu")] * len(prompts)
        return {"prompt_ids": prompt_ids, "completion_ids": replies, "logprobs": None}

    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    settings = trl.GRPOConfig(
        output_dir=str(tmp_path),
        max_steps=1,
        num_generations=2,
        per_device_train_batch_size=2,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        report_to="none",
        save_strategy="no",
    )
    trainer = trl.GRPOTrainer(
        model=str(tiny_model()),
        reward_funcs=reward,
        args=settings,
        train_dataset=Dataset.from_list(reward.rows()[:1]),
        rollout_func=sample,
    )
    trainer.train()
    logged = trainer.state.log_history[0]
    assert logged["rewards/kernel_reward/mean"] == pytest.approx(0.2)
    assert logged["kernels/correct_rate"] == 0.5
    assert logged["grad_norm"] > 0
