import asyncio
import json
import re

import datasets
import pytest
from trl.data_utils import is_conversational

from rl.config.files import load_config
from rl.config.tasks import TasksConfig
from rl.errors import RunError
from rl.run_folder.kept import Kept
from rl.run_folder.progress import Progress
from rl.tasks.catalog import find_problem
from rl.tasks.generated import load_source, worked_solution
from rl.tasks.kernels import KernelTask
from rl.types import Verdict
from rl.workflows.sft.job import prepare_lessons
from rl.workflows.sft.worked import scheduled_solutions, worked_lessons
from tests.runs import Job
from tests.tiny_models import write_tiny_model


def test_solutions_are_taught_plainly_and_repairs_step_by_step_after_real_feedback(tmp_path):
    (tmp_path / "model").mkdir()
    model = write_tiny_model(tmp_path / "model", "llama", max_position_embeddings=8192)
    sft = {"worked_solutions": True, "repairs": 0.75, "epochs": 1, "validation_share": 0}
    settings = {
        "run": {"output_dir": str(tmp_path / "run")},
        "model": {"name": str(model)},
        "tasks": {"sources": ["generated/train:6"]},
        "sft": sft | {"output_dir": str(tmp_path / "sft")},
    }
    file = asyncio.run(prepare_lessons(load_config(**settings), Progress()))
    prepared = [path.read_text() for path in (file, file.with_name("verdicts.jsonl"))]
    Job(settings, module="rl sft").wait()
    assert prepared == [path.read_text() for path in (file, file.with_name("verdicts.jsonl"))]
    chats = [json.loads(line)["messages"] for line in prepared[0].splitlines()]
    loaded = datasets.Dataset.from_json(str(file), cache_dir=str(tmp_path / "cache"))
    assert len(loaded) == len(chats) and all(map(is_conversational, loaded))
    assert [row["messages"][-1]["content"] for row in loaded] == [x[-1]["content"] for x in chats]
    solutions = [worked_solution(each) for each in load_source("generated/train:4")]
    taught = {chat[1]["content"]: chat[2]["content"] for chat in chats if len(chat) == 3}
    assert list(taught.values()) == [f"```python\n{each}```" for each in solutions]

    repairs = [chat[1:] for chat in chats if len(chat) == 5]
    assert len(repairs) == 3
    for request, wrong, feedback, revision in repairs:
        right = taught[request["content"]]
        assert wrong["weight"] == 0 and wrong["content"] != right
        assert re.match(r"Try again.\n\n(Incorrect|\w+ error)\. ", feedback["content"])
        assert re.sub(r" *# .*\n", "", revision["content"]) == right
        steps = re.findall(r" {8}(x = .*)", request["content"])
        assert steps and re.findall(r"# (x = .*)", revision["content"]) == steps


def test_lessons_on_a_product_show_every_form_of_the_card_and_no_schedule_twice():
    def replies(card, seed=0):
        task = KernelTask(find_problem("gemm_nn_256x256x4096"), TasksConfig(card=card))
        return list(scheduled_solutions(task, 30, seed).values())

    assert len(set(replies("H100"))) == 30 and replies("H100") == replies("H100")
    assert replies("H100") != replies("H100", seed=1)
    for word in ("Tiles(a", "flatten=True", "def finish", "tl.load(a"):
        assert 3 < sum(word in reply for reply in replies("H100")) < 27
    assert not any("Tiles(a" in each for each in replies("A100") + replies(None))


def test_a_gpu_verifies_a_sample_and_what_the_cpu_refuses_and_nothing_twice(tmp_path, monkeypatch):
    asked, slow, wrong = [], [4], {"cpu": "_L1_", "gpu": "_L2_"}

    class Scripted:
        workers = 2

        def __init__(self, config, gpus):
            assert not config.scorer.time_compiled
            self.device = "gpu" if gpus else "cpu"

        def score(self, problem, reply):
            asked.append((self.device, problem.level))
            if problem.level in slow:
                return Verdict("timeout", 0)
            return Verdict("incorrect" if wrong[self.device] in problem.id else "correct", 0)

        def close(self):
            pass

    def levels(gpus, sample, file="verdicts.jsonl"):
        asked.clear()
        sections = {"sft": {"gpu_sample": sample}}
        config = load_config(tasks="generated/train:4", **sections)
        lessons = asyncio.run(worked_lessons(config, gpus, Kept(tmp_path / file), Progress()))
        return [find_problem(each.origin).level for each in lessons]

    monkeypatch.setattr("rl.workflows.kept_verdicts.Scorer", Scripted)
    assert levels((), 4) == [2, 3] and sorted(asked) == [("cpu", n) for n in (1, 2, 3, 4)]
    slow.clear()
    assert levels((), 4) == [2, 3, 4] and asked == [("cpu", 4)]
    with (tmp_path / "verdicts.jsonl").open("a") as file:
        file.write('{"format_version": 1, "key": "of a job that was kil')
    assert levels([0], 0) == [1, 2, 3, 4] and asked == [("gpu", 1)]
    assert levels([0], 4) == [1, 3, 4] and sorted(asked) == [("gpu", n) for n in (2, 3, 4)]
    wrong["gpu"] = "_L"
    with pytest.raises(RunError, match="no lesson of the sample is right on the GPU"):
        levels([0], 2, "other.jsonl")
