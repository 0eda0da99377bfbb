"""`rl.optimize` on real blocks, with the teacher's kernels and the real Scorer."""

import copy
import json
import os
import signal
import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch

import rl
import rl.jobs
from rl.commands.optimize import main
from rl.errors import RunError, UsageError
from rl.graphs.flatten import as_call, by_name
from rl.graphs.package.checking import expect, observe
from rl.graphs.package.writing import import_package
from rl.run_folder.best_kernels import module_name
from rl.run_folder.progress import Progress
from rl.workflows.optimize import job
from rl.workflows.optimize.apart import apart
from rl.workflows.optimize.job import output_folder
from rl.workflows.optimize.pieces import Piece
from rl.workflows.optimize.subjects import Subject, subjects_of
from rl.workflows.optimize.survey import survey
from tests.blocks import TwoBlocks, llama_block, resnet_block
from tests.runs import ROOT

WITHOUT_KERNELSMITH = """
import copy, sys, warnings
sys.modules["rl"] = None
import torch
import fast, fast.test_kernels
from tests.blocks import TwoBlocks

fast.test_kernels.test_kernels_match_pytorch()
warnings.filterwarnings("error", "PyTorch stands in")
plain = TwoBlocks()
model = fast.apply(copy.deepcopy(plain))
for training in (True, False):
    seen = []
    for each in (plain, model):
        each.train(training).zero_grad()
        with torch.profiler.profile() as profile:
            loss = sum(x.square().sum() for x in each(*each.inputs)[:2])
            loss.backward()
        seen.append((loss, each.state_dict(), [x.grad for x in each.parameters()]))
    torch.testing.assert_close(*seen, rtol=1e-3, atol=1e-3)
    ran = {x.name for x in profile.events() if x.name.startswith("kernels_")}
    for part in ("batch_norm", "silu_mul", "silu_backward"):
        assert any(part in name for name in ran), ran
"""


def test_blocks_inside_an_untraceable_model_get_kernels_that_need_no_kernelsmith(tmp_path):
    model = TwoBlocks()
    before = copy.deepcopy(model.state_dict())
    assert rl.optimize(model, model.inputs, output=tmp_path / "fast") is model
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    report = json.loads((tmp_path / "fast/report.json").read_text())
    assert "silu_mul" in (tmp_path / "fast/report.html").read_text()
    assert "torch.export cannot trace TwoBlocks" in report["notes"][0]
    assert {each["path"] for each in report["trials"]} == {"llama", "resnet"}
    assert not any(each["complaint"] or each["seconds"] for each in report["trials"])
    used = subprocess.run(
        [sys.executable, "-c", WITHOUT_KERNELSMITH],
        cwd=tmp_path,
        env=os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert used.returncode == 0, used.stderr


def test_a_finished_folder_is_never_overwritten_and_an_unfinished_one_is_taken_up(tmp_path):
    (tmp_path / "search").mkdir()
    with pytest.raises(UsageError, match="exists"):
        output_folder(str(tmp_path), "relu")
    (tmp_path / "search/unfinished").touch()
    assert output_folder(str(tmp_path), "relu") == tmp_path
    (tmp_path / "mine.py").touch()
    with pytest.raises(UsageError, match="would hide"):
        output_folder(str(tmp_path / "mine.py"), "relu")


def test_a_folder_goes_on_with_the_problems_that_are_not_done_or_were_edited(tmp_path, monkeypatch):
    def interrupted(self, subject, machine):
        begun.append(subject.name)
        raise RunError("it was cut short.")

    begun, subjects = [], [Subject(x, rl.Problem(x, "new")) for x in ("done", "edited", "half")]
    for name, source in {"done": "new", "edited": "old", "half": "new"}.items():
        (home := tmp_path / module_name(name)).mkdir()
        (home / "problem.py").write_text(source)
        if name != "half":
            (home / "report.json").write_text('{"fragments": [{"kernel": "one"}]}')
    monkeypatch.setattr(job.Job, "_survey", interrupted)
    config = rl.load_config(optimize={"samples": 0})
    assert job.optimize(subjects, config, tmp_path, tmp_path, Progress())
    assert set(begun) == {"edited", "half"}


def test_a_confined_process_that_does_not_end_is_ended():
    with pytest.raises(RunError, match=r"had not ended after 0\.1 s"):
        apart(signal.pause, server=None, seconds=0.1)


def test_the_teachers_kernels_outlive_a_crash_of_a_language_models(monkeypatch):
    def trials_of(subject, found, kernels, baselines, trusted, machine):
        if not trusted:
            raise RunError("it crashed.")
        return []

    monkeypatch.setattr(job, "trials_of", trials_of)
    pieces = [Piece(rl.Problem(name, ""), 0.5, "taught") for name in "ab"]
    found, kernels = SimpleNamespace(notes=[]), {"a": "taught\n", "b": "a model's"}
    assert list(job._proved(None, found, pieces, kernels, rl.load_config(), None)[1]) == ["a"]
    assert "left out, as it crashed" in found.notes[0]


def test_a_slow_kernel_and_its_gradient_are_not_judged_unless_there_is_no_other():
    with torch.random.fork_rng():
        found = survey(subjects_of(torch.nn.GELU(), torch.ones(3), None)[0], with_model=False)
    [forward], pieces = found.blueprint.gradients, job.pieces_of(found)
    [backward] = found.costs.keys() - {forward}
    for slow, judged in {"": {forward, backward}, backward: {forward}, forward: {backward}}.items():
        found.seconds = {slow: {"candidate": 2, "eager": 1}}
        assert {each.problem.id for each in job._worth_judging(found, pieces)} == judged


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((torch.nn.ReLU(),), "needs example inputs"),
        ((torch.nn.ReLU(), torch.empty(3, device="meta")), "are on meta"),
        ((torch.nn.LazyLinear(2), torch.ones(3)), "weight is lazy"),
        ((torch.nn.Linear(3, 2, device="meta"), torch.ones(3)), "weight is on meta"),
        (("relu", "learn"), "only a module takes example inputs"),
    ],
)
def test_a_mistaken_call_is_told_before_any_work(arguments, words):
    with pytest.raises(UsageError, match=words):
        rl.optimize(*arguments)


@pytest.mark.parametrize(
    ("flags", "samples"),
    [
        ("--optimize.max-autotune false --scorer.gpus None", 0),
        ("--model.name=theirs", 8),
        ("--optimize.server http://localhost/v1", 8),
        ("--optimize.samples 2", 2),
        ("--config quickstart", 8),
    ],
)
def test_a_model_is_asked_only_where_one_is_named(flags, samples, monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(rl.jobs, "make_faster", lambda _, x, *__: asked.append(x.optimize.samples))
    main(["relu", "--optimize.output", str(tmp_path / "fast"), *flags.split()])
    assert asked == [samples]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("block", "sizes"), [(llama_block, (1024, 1024)), (resnet_block, (64, 56, 32))]
)
def test_a_block_matches_in_both_modes_and_under_fullgraph(
    block, sizes, dtype, tmp_path, monkeypatch
):
    # Each kernel is to be checked here, also one that is too slow to be kept.
    monkeypatch.setattr("rl.workflows.optimize.job.keeps_up", lambda _: True)
    plain, inputs = block(*sizes, device="cuda", dtype=dtype)
    settings = {"scorer": {"spares": 2, "time_compiled": False}}
    rl.optimize(copy.deepcopy(plain), inputs, output=tmp_path / "fast", **settings)
    model = import_package(tmp_path / "fast").apply(copy.deepcopy(plain), prefer_kernels=True)
    call = as_call(by_name(plain, inputs))
    for training in (True, False):
        expected = expect(plain.train(training), *call, gradients=True)
        for run in (model.train(training), torch.compile(model, fullgraph=True)):
            with warnings.catch_warnings(), torch.profiler.profile() as profile:
                warnings.filterwarnings("error", "PyTorch stands in")
                assert expected.complaint(*observe(model, *call, True, run)) is None
            assert any(each.name.startswith("kernels_") for each in profile.events())
