"""Bad input ends with one message and status 2, before any actor starts."""

import importlib.util
import json
import re
import shutil

import pytest
import tomli_w
import torch

import rl.workflows.train
from rl.__main__ import main
from tests.runs import ROOT
from tests.toy_task import toy_settings


@pytest.fixture
def train(tiny_model, tmp_path, monkeypatch, capsys):
    def started(*arguments):
        pytest.fail("an actor was started")

    monkeypatch.setattr(rl.workflows.train, "start_actor_group", started)
    config = tmp_path / "config.toml"
    config.write_text(tomli_w.dumps(toy_settings(tiny_model(), tmp_path / "run")))

    def run(*flags, status=2, config=config):
        assert main(["train", "--config", str(config), *map(str, flags)]) == status
        output = capsys.readouterr()
        if status:
            assert output.err.count("error: ") == 1 and "Traceback" not in output.err
        return output.err if status else output.out

    return run


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model.name ./nowhere", '"./nowhere" is not a folder'),
        ("--model.name not!a!name", "neither a folder nor a model on the hub"),
        ("--tasks.factory None --tasks.sources core --tasks.ids softmx", 'Did you mean "softmax"'),
        ("--tasks.factory tests.toy_task:taks", 'Did you mean "tasks"'),
        ("--tasks.factory nowhere:tasks", "No module named 'nowhere'"),
        ("--reward.function tests.toy_task:tasks", "must take (task, reply, verdict)"),
        (
            "--trainer.tp 3",
            "trainer.tp = 3 does not divide the model's 4 attention heads. Use 1 or 2.",
        ),
        ("--reference.tp 4", "reference.tp = 4 does not divide the model's 2 key/value heads"),
        ("--model.name tests/typo", '"tests/typo" is not a folder'),
        ("--model.name ~nobody-here/x", "is not a folder"),
        ("--sync.rendezvous-dir nowhere", "is not a folder"),
        ("--tasks.ids four", 'has no task "four"'),
        ("--eval.every 1 --eval.sources same", 'not held out: its "one" is like "one"'),
        ("--generator.tp 2", "needs vLLM on GPUs"),
        ("--run.bitwise", "needs a GPU"),
        ("--model.context-length 15", 'the prompt of "three" has 10 tokens'),
        ("--generator.max-new-tokens 5000", "exceeds the context of 2048. Use 2038 or fewer"),
        ("--model.context-length 5000", "more than the model's 2048"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_folder(train, tmp_path, flags, message):
    assert message in train(*flags.split())
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, 'architecture, "gpt2", is not supported'),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantised weights"),
        (
            {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}},
            "dynamic",
        ),
        ({"num_hidden_layers": 3}, "model.layers.2.input_layernorm.weight is missing"),
        ({"tie_word_embeddings": False}, "lm_head.weight is missing"),
        ({"intermediate_size": 64}, "has the shape [54, 32], but config.json implies [64, 32]"),
    ],
)
def test_a_model_that_cannot_be_trained_is_refused(train, tiny_model, tmp_path, changes, message):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    assert message in train("--model.name", folder)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("chat_template.jinja", "no chat template"),
        ("model.safetensors", "has no model.safetensors"),
    ],
)
def test_a_model_that_lacks_a_file_is_refused(train, tiny_model, tmp_path, file, message):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    (folder / file).unlink()
    assert message in train("--model.name", folder)


def test_too_few_gpus_are_counted(train, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    message = train("--run.device", "cuda", "--run.placement", "dedicated")
    assert "needs 4 GPUs, and this machine shows 2" in message


def test_a_machine_with_a_gpu_is_told_how_to_get_vllm(train, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "vllm" else find(name)
    )
    assert "pip install vllm==0.26.0" in train("--run.device", "auto")


def test_a_folder_with_other_files_is_left_alone(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "notes.txt").write_text("mine")
    assert "already holds files that are not a run" in train()
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["notes.txt"]


def test_a_dry_run_places_eight_gpus_without_having_any(train, tiny_model, tmp_path):
    folder = tiny_model()
    flags = ["--dry-run", "--model.name", folder, "--run.output-dir", tmp_path / "run"]
    flags += ["--generator.max-new-tokens", 64, "--tasks.levels", 1]
    output = train(*flags, config="node_8gpu", status=0)
    assert "generator  2 processes  GPU 0, 1" in output and "GPU 5, 6, 7" in output
    assert "is valid" in output and not (tmp_path / "run").exists()
    message = train(*flags, "--generator.tp", 3, "--generator.gpus", config="node_8gpu")
    assert "generator.tp = 3 does not divide" in message


def test_the_files_levels_are_named_where_they_filter_other_sources(train, tiny_model):
    flags = ["--dry-run", "--model.name", tiny_model(), "--generator.max-new-tokens", 64]
    own = [*flags, "--tasks.sources", ROOT / "examples/problems"]
    assert "asks for [1, 2] in tasks.levels. Change that" in train(*own, config="one_gpu")
    assert "on 1 task, " in train(*own, "--tasks.levels", None, config="one_gpu", status=0)
    output = train(*flags, "--tasks.sources", "generated/train:12", config="one_gpu", status=0)
    assert "on 4 tasks (tasks.levels = [1, 2]), " in output
    evaluated = ["--tasks.levels", 1, "--eval.every", 1, "--eval.levels", 9]
    message = train(*own, *evaluated, config="one_gpu")
    assert "--eval.levels None" in message and "tasks.levels" not in message
    assert "on 4 tasks (" in train(
        *flags,
        "--tasks.sources",
        "generated/train:12",
        "--eval.every",
        1,
        config="one_gpu",
        status=0,
    )


@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("eval --eval.levels 9", "eval.levels"),
        ("eval --eval.levels 9 --eval.kernels .", "eval.levels"),
        ("eval --tasks.levels 9", "tasks.levels"),
        ("sft --sft.worked-solutions --sft.levels 9", "sft.levels"),
        ("train --tasks.levels 9 --eval.levels 9 --eval.every 1", "tasks.levels"),
    ],
)
def test_a_missing_level_is_blamed_on_the_key_that_asks_for_it(
    command, key, tiny_model, tmp_path, capsys
):
    flags = [
        "--config",
        "quickstart",
        "--model.name",
        tiny_model(),
        "--run.output-dir",
        tmp_path / "run",
    ]
    assert main([*command.split(), *map(str, flags)]) == 2
    assert re.findall(r"\w+\.levels", capsys.readouterr().err) == [key, key]


def test_a_run_says_how_many_tasks_it_trains_on(train, monkeypatch, tmp_path):
    def leave_a_model(job):
        job.close()
        (tmp_path / "run" / "model").mkdir()

    monkeypatch.setattr(rl.workflows.train, "run_interruptibly", leave_a_model)
    assert "Training on 1 task." in train("--tasks.ids", "three", status=0)
