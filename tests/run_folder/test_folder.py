import importlib.util
import json

import pytest

from rl.config.files import load_config
from rl.config.schema import from_tables
from rl.errors import UsageError
from rl.run_folder.episodes import episode_record
from rl.run_folder.folder import RunFolder
from rl.types import Verdict
from tests.episodes import group_of
from tests.tiny_models import config_of


def folder_of(path, **sections):
    return RunFolder(
        config_of(**sections | {"run": {"output_dir": str(path)} | sections.get("run", {})})
    )


def records(step, *verdicts, task="relu"):
    return [episode_record(step, episode) for episode in group_of(*verdicts, task=task).episodes]


def consider(folder, *verdicts, task="relu"):
    folder.kernels.consider(1, group_of(*verdicts, task=task), lambda verdict: verdict.code)


def test_two_runs_cannot_share_a_folder(tmp_path):
    with folder_of(tmp_path).claim([]), pytest.raises(UsageError, match="another run is using"):
        folder_of(tmp_path).claim([]).__enter__()


def test_results_bind_a_folder_to_what_the_config_means_but_not_to_its_layout(tmp_path):
    with folder_of(tmp_path, run={"seed": 5}).claim([]):
        pass
    with (folder := folder_of(tmp_path)).claim([]):
        folder.append({"step": 1}, [])
    folder_of(tmp_path, trainer={"dp_shard": 4, "microbatch_tokens": 9}).check()
    with pytest.raises(UsageError, match=r"trainer.learning_rate was 1e-06, not 0.1"):
        folder_of(tmp_path, trainer={"learning_rate": 0.1}).check()


def test_a_run_is_not_taken_for_one_of_other_weights_in_the_same_place(tmp_path):
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(bytes(1 << 20))
    with (folder := folder_of(tmp_path / "run", model={"name": str(tmp_path)})).claim([]):
        folder.append({"step": 1}, [])
    weights.write_bytes(bytes(1 << 20))
    folder.check()
    weights.write_bytes(bytes(5000) + b"1" + bytes((1 << 20) - 5001))
    with pytest.raises(UsageError, match=r"a change in its model \(model.safetensors\)"):
        folder.check()


def test_a_folder_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(UsageError, match="needs a newer kernelsmith"):
        folder_of(tmp_path).check()


def test_rewinding_keeps_what_it_takes_out(tmp_path):
    with (folder := folder_of(tmp_path)).claim([]):
        folder.append({"step": 1}, records(1, 0.0))
        sizes = folder.log_sizes()
        for _ in range(2):
            folder.append({"step": 2}, records(2, 0.0))
            folder.rewind(sizes)
    assert (tmp_path / "metrics.jsonl").read_text() == '{"step": 1}\n'
    assert [path.read_text() for path in folder.logs.glob("*metrics.jsonl")] == [
        '{"step": 2}\n'
    ] * 2


def test_lines_are_strict_json_whatever_a_verdict_holds(tmp_path):
    verdict = Verdict("incorrect", 0.0, "\ud800\n\u2028", details={"x": float("inf"), 1: {2}})
    with (folder := folder_of(tmp_path)).claim([]):
        folder.append({"step": 1}, records(1, verdict))
    [line] = (tmp_path / "episodes.jsonl").read_text().splitlines()
    stored = json.loads(line, parse_constant=pytest.fail)["turns"][0]["verdict"]
    assert (stored["feedback"], stored["details"]) == (verdict.feedback, {"x": None, "1": "{2}"})


@pytest.mark.parametrize("task", ["relu", "../../19 ReLU\nimport os", "class"])
def test_the_fastest_correct_kernel_is_kept_ready_to_import(tmp_path, task):
    def verdict(status, speedup):
        return Verdict(status, 0.0, speedup=speedup, code=f"speedup = {speedup}\n")

    with (folder := folder_of(tmp_path / "run")).claim([]):
        consider(folder, verdict("correct", 1.1), verdict("correct", 2.0), task=task)
        consider(folder, verdict("correct", 1.5), verdict("rejected", 9.0), task=task)
    [file] = tmp_path.rglob("*.py")
    assert file.parent.name == "kernels" and file.stem.isidentifier()
    spec = importlib.util.spec_from_file_location(file.stem, file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert module.speedup == 2.0


def test_a_resume_does_not_replace_a_kernel_with_a_slower_one(tmp_path):
    for speedup in (3.0, 0.5):
        with (folder := folder_of(tmp_path)).claim([]):
            folder.rewind({})
            consider(folder, Verdict("correct", 1.0, speedup=speedup, code=f"x = {speedup}"))
    assert (tmp_path / "kernels" / "relu.py").read_text().endswith("x = 3.0")


def test_lora_has_a_higher_default_rate_and_a_run_from_before_that_keeps_its_own(tmp_path):
    def folder(name, **trainer):
        run = {"output_dir": str(tmp_path / name)}
        return RunFolder(from_tables({"run": run, "trainer": {"lora_rank": 4, **trainer}}))

    for name, trainer in (("new", {}), ("old", {"learning_rate": 1e-6})):
        with (begun := folder(name, **trainer)).claim([]):
            begun.append({"step": 1}, [])
    for name, rate in (("new", 1e-5), ("old", 1e-6)):
        folder(name).check()
        assert folder(name).config.trainer.learning_rate == rate
        assert load_config(tmp_path / name / "config.toml").trainer.learning_rate == rate
