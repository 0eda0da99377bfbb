import json
import re

from rl.config.tasks import TasksConfig
from rl.tasks.catalog import find_problem
from rl.tasks.generated import load_source, worked_solution
from rl.tasks.kernels import KernelTask
from rl.workflows.sft.worked import scheduled_solutions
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
    Job(settings, module="rl sft").wait()
    lines = (tmp_path / "sft" / "data.jsonl").read_text().splitlines()
    chats = [json.loads(line)["messages"] for line in lines]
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
    for word in ("TensorDescriptor", "flatten=True", "def finish", "tl.load(a"):
        assert 3 < sum(word in reply for reply in replies("H100")) < 27
    assert not any("TensorDescriptor" in each for each in replies("A100") + replies(None))
