import json
from pathlib import Path
from typing import get_args

import pytest

from rl.__main__ import main
from rl.evaluation.table import table
from rl.run_folder.table import Column, TableFolder
from tests.chat_server import BUSY, chat_server, says
from tests.run_folder.loggers.test_loggers import tensorboard_events
from tests.runs import Job
from tests.scoring.catalogue.kernels import elementwise
from tests.scoring.catalogue.problems import RELU
from tests.toy_task import toy_settings


def test_a_warm_start_teaches_the_task_and_learn_goes_on_from_it_to_the_table(
    tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    chats = (
        [{"role": "user", "content": f"task {number}"}, {"role": "assistant", "content": "abc"}]
        for number in range(40)
    )
    (tmp_path / "data.jsonl").write_text(
        "\n".join(json.dumps({"messages": chat}) for chat in chats)
    )
    sft = {"data": [str(tmp_path / "data.jsonl")], "output_dir": str(tmp_path / "sft")}
    sft |= {"epochs": 6, "batch_size": 4, "learning_rate": 1e-2, "validation_share": 0.1}
    settings = toy_settings(tiny_model(), tmp_path / "run", sft=sft, logging={"tensorboard": True})
    Job(settings, module="rl sft").wait()
    assert (tmp_path / "sft/model/inputs.json").is_file()
    losses = (tmp_path / "sft" / "validation.jsonl").read_text().splitlines()
    assert json.loads(losses[-1])["loss"] < 0.2 < json.loads(losses[0])["loss"]
    logged = [event.value for event in tensorboard_events(tmp_path / "sft").Scalars("eval/loss")]
    assert logged == pytest.approx([json.loads(line)["loss"] for line in losses])

    settings["eval"] = {"sources": ["unseen "], "samples": 4}
    (tmp_path / "relu.py").write_text(RELU.source)
    settings["table"] = {"sources": [str(tmp_path / "relu.py")], "samples": 2, "judge": False}
    settings["table"]["output_dir"] = str(tmp_path / "table")
    (tmp_path / "run").mkdir()
    mine = [tmp_path / "run" / name for name in ("seed-5.toml", "report.html")]
    for file in mine:
        file.write_text("mine")
    job = Job(settings, "--run.steps", "1", "--learn.seeds", "5", module="rl learn").wait()
    assert "The warm start in" in job.output and (job.folder / "report-1.html").is_file()
    assert [file.read_text() for file in mine] == ["mine"] * 2
    [(folder, run)] = json.loads((job.folder / "gains.json").read_text())["runs"].items()
    assert folder.endswith("seed-5") and run["steps"] == [0, 1] and run["problems"] == 3
    assert run["before"]["levels"]["all"]["pass@1"][0] > 0.7
    assert [each.step for each in tensorboard_events(Path(folder)).Scalars("eval/pass@1")] == [0, 1]
    table = TableFolder(tmp_path / "table")
    posed, count = table.posed(*table.plan.problems), table.plan.replies_in
    asked = [(x, count(column)) for column in get_args(Column) for x in posed.asked(column)]
    replies = {
        row.name: [reply.text for each in asked for reply in table.replies_to(row, *each)]
        for row in table.plan.rows
    }
    assert list(replies) == ["base", "warm start", "RL, seed 5"]
    assert set(map(len, replies.values())) == {1 + 1 + 2}
    assert replies["base"] != replies["warm start"] and not job.survivors()


def test_sft_never_writes_into_a_folder_that_holds_something(tmp_path, capsys):
    (tmp_path / "mine").touch()
    assert main(["sft", "--config", "quickstart", "--sft.output-dir", str(tmp_path)]) == 2
    assert "is not empty" in capsys.readouterr().err


def test_a_folder_of_kernels_is_judged_by_both_checks_and_a_missing_one_has_failed(tmp_path):
    sources = {
        "1_relu": RELU.source,
        "my-abs": RELU.source.replace("torch.relu", "torch.abs"),
        "missing": RELU.source,
        "broken": f"import missing_module\n{RELU.source}",
    }
    for folder in ("problems", "kernels"):
        (tmp_path / folder).mkdir()
    for name, source in sources.items():
        (tmp_path / "problems" / f"{name}.py").write_text(source)
        if name != "missing":
            (tmp_path / "kernels" / f"{name}.py").write_text(elementwise(), encoding="utf-16")
    settings = {
        "run": {"output_dir": str(tmp_path / "run")},
        "tasks": {"sources": [str(tmp_path / "problems")]},
        "eval": {"kernels": str(tmp_path / "kernels"), "both_checks": True},
    }
    output = Job(settings, "--json", module="rl eval").wait().output
    summary = json.loads(output.splitlines()[-1])
    found = {
        side["checks"]: {id: rates["pass@1"] for id, rates in side["problems"].items()}
        for side in (summary, summary["other_checks"])
    }
    fit = {"1_relu": 1, "my-abs": 0, "missing": 0}
    # On the problem's own inputs, which are positive, relu is abs.
    assert found == {"strict": fit, "kernelbench": fit | {"my-abs": 1, "broken": 0}}
    assert summary["checks"] == "strict" and "1 of 4 problems have no file" in output


@pytest.mark.parametrize(
    "flag", ["--eval.turns=2", "--tasks.factory=a:b", "--hosts.scorer_server=http://127.0.0.1:1"]
)
def test_both_checks_are_refused_where_they_cannot_judge_the_same_replies(flag, capsys):
    assert main(["eval", "--config", "quickstart", "--eval.both_checks", flag]) == 2
    assert "error: eval.both_checks" in capsys.readouterr().err


def test_with_two_turns_eval_says_how_many_failures_were_put_right(tiny_model, tmp_path):
    settings = toy_settings(tiny_model(), tmp_path / "run", eval={"turns": 2, "max_new_tokens": 1})
    output = Job(settings, "--json", module="rl eval").wait().output
    summary = json.loads(output.splitlines()[-1])
    rates = summary["levels"]["all"]
    first, either = rates["first_turn_correct_rate"][0], rates["correct_rate"][0]
    repaired = summary["repair_rates"]["second_turn"][0]
    assert first < either and repaired == pytest.approx((either - first) / (1 - first))
    assert "3 problems, best of 2 turns" in table(summary)
    assert f"After a failed first turn. Second turns: {repaired:.1%} [" in table(summary)


def test_a_servers_model_is_measured_and_replies_that_the_scorer_fails_on_count_as_failed(tmp_path):
    def answer(request):
        return BUSY if request.number < 3 else says("123" if request.chat == ["three"] else "abc")

    reward = {"function": "tests.toy_task:faulty_for_two"}
    with chat_server(answer) as (url, _):
        settings = toy_settings("theirs", tmp_path / "run", reward=reward, eval={"samples": 4})
        job = Job(settings, "--json", "--eval.server", url, module="rl eval").wait()
    summary = json.loads(job.output.splitlines()[-1])
    rates = {id: each["pass@4"] for id, each in summary["problems"].items()}
    assert (rates, summary["not_judged"]) == ({"one": 1, "two": 0, "three": 0}, 4)
    assert f"The model at {url} read 1,200 tokens and wrote 120." in table(summary)
