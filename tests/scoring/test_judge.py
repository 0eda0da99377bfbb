import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
import torch

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.errors import ProblemError, ScorerFault, UsageError
from rl.problem import SCAFFOLD_SLOT, Problem
from rl.sandbox.children import ForkServer
from rl.scoring.judge import Judge
from rl.scoring.outcome import Outcome
from rl.scoring.verifier import variations
from rl.scoring.verifier.reference import Reference
from rl.scoring.verifier.second_opinions import second_opinions
from rl.scoring.verifier.survey import survey
from rl.scoring.verifier.trials import TrialMaker
from rl.types import Reply
from tests.scoring.catalogue import kernels, problems, situations
from tests.scoring.catalogue.harmful import NUISANCES
from tests.scoring.catalogue.kernels import elementwise
from tests.scoring.catalogue.problems import RELU

ASSEMBLY = 'tl.inline_asm_elementwise("max.f32 $0, $1, 0.0;", "=r,r", [x], tl.float32, True, 1)'
_KEEPS_A_COPY = """
self.norm = nn.LayerNorm(columns)
self.kept = lambda copy=self.norm.weight.detach().clone(): copy
"""
SIZES = ({"rows": 3, "columns": 50}, {"rows": 3, "columns": 50})


def line_of(text, code):
    return next(number for number, line in enumerate(code.split("\n"), 1) if text in line)


def small(forward, inputs="torch.rand(rows, columns)", **more):
    return problems.problem("small", forward, inputs, *SIZES, **more)


def processes_in(folder):
    found = psutil.process_iter(["cwd"])
    return [process for process in found if (process.info["cwd"] or "").startswith(str(folder))]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_verdict_holds_its_parts_and_its_code(cpu_judge):
    verdict = cpu_judge.judge(RELU, Reply(f"```python\n{elementwise()}```"))
    assert verdict.parts == {"compiles": 0.1, "correct": 0.3, "speed": 0.0}
    assert (verdict.reward, verdict.speedup, verdict.code) == (0.4, None, elementwise())
    assert json.loads(json.dumps(verdict.details))["compiled"] is True


@pytest.mark.parametrize(
    ("code", "line", "message"),
    [
        (elementwise(value="tl.relu(x)"), "tl.relu", "no attribute 'relu'"),
        (elementwise(before="y = tl.arange(0, 100)"), "y = ", "power of 2"),
        (elementwise(before="y = x + missing"), "y = ", "missing is not defined"),
        (elementwise(before="y = torch.sin(x)"), "y = ", "cannot call `sin`"),
        # Only the interpreter would accept these two.
        (elementwise(before="y = math.pi * max([1, 2])", top="import math"), "y = ", ""),
        (elementwise(before="for i in range(2):\n    break"), "break", "unsupported"),
        (
            elementwise(value="f(x)", top="@triton.jit\ndef f(x):\n    return tl.sum(x, axis=3)"),
            "axis=3",
            "axis",
        ),
        (kernels.nvrtc(value="relu(x[index])"), "relu(x[index])", '"relu" is undefined'),
    ],
    ids=["attribute", "argument", "name", "torch", "python", "break", "helper", "nvrtc"],
)
def test_a_compile_error_is_told_at_its_line_without_a_stack(cpu_judge, code, line, message):
    verdict = cpu_judge.judge(RELU, Reply(code))
    assert (verdict.status, verdict.reward) == ("compile_error", 0), verdict.feedback
    assert f"Line {line_of(line, code)}: " in verdict.feedback
    assert message in verdict.feedback
    assert "site-packages" not in verdict.feedback
    assert len(verdict.feedback.splitlines()) <= 4


def test_a_kernel_that_needs_too_much_shared_memory_does_not_compile(cpu_judge):
    code = kernels.matmul(depth=1024).replace("DEPTH=1024", "DEPTH=1024, num_warps=16")
    verdict = cpu_judge.judge(problems.GEMM, Reply(code))
    assert verdict.status == "compile_error"
    assert "shared memory" in verdict.feedback


def test_a_wrong_result_says_where_by_how_much_and_on_which_input(cpu_judge):
    code = elementwise(value="tl.where(offsets == 1105, 7.0, tl.maximum(x, 0.0))")
    feedback = cpu_judge.judge(RELU, Reply(code)).feedback
    assert "usual inputs" in feedback
    assert "1 of 3,300 values are wrong. At [1, 5] it is 7, and should be 0." in feedback


def test_a_missing_mask_is_shown_at_its_line(cpu_judge):
    code = elementwise().replace("offsets, mask=inside)", "offsets)")
    verdict = cpu_judge.judge(RELU, Reply(code))
    assert (verdict.status, verdict.reward) == ("runtime_error", 0.1)
    assert f"Line {line_of('tl.load', code)}: " in verdict.feedback


def test_a_missing_parameter_is_named(cpu_judge):
    code = kernels.layer_norm(init="pass", passed="x.new_ones(x.shape), x.new_zeros(x.shape), ")
    assert "norm.weight, norm.bias" in cpu_judge.judge(problems.LAYER_NORM, Reply(code)).feedback


@pytest.mark.parametrize(
    ("code", "hinted"),
    [
        (kernels.layer_norm("normal * weight - bias + 1"), False),
        (kernels.layer_norm(init=_KEEPS_A_COPY, passed="self.kept(), self.norm.bias, "), True),
    ],
    ids=["a wrong formula", "a copy from __init__"],
)
def test_changing_weights_are_blamed_only_where_they_are_the_cause(cpu_judge, code, hinted):
    verdict = cpu_judge.judge(problems.LAYER_NORM, Reply(code))
    assert (verdict.status, "weights change" in verdict.feedback) == ("incorrect", hinted)


def test_any_valid_python_may_stand_beside_a_problems_sizes(cpu_judge):
    top = "steps = [2**i for i in range(3)]\nspare = 8\ndel spare\nlater: int\nrows ="
    problem = dataclasses.replace(RELU, source=RELU.source.replace("rows =", top), cpu_shapes=None)
    assert cpu_judge.judge(problem, Reply(elementwise())).status == "correct"


def test_a_mean_that_is_always_the_same_is_made_to_differ(cpu_judge):
    sizes = {"rows": 8, "columns": 60000}
    forward = "(F.normalize(x.abs(), dim=1, eps=1e-30) ** 2)[:, :30000].sum(1).bfloat16()"
    assert (
        cpu_judge.check(problems.problem("halves", forward, problems.UNIFORM, sizes, sizes)) == []
    )


def trials_in_tf32(forward, inputs):
    problem = problems.problem("tail", forward, inputs, {}, {}, arguments="a, b")
    found = survey(Reference(problem, {}, "cpu"), as_kernelbench=False)
    return TrialMaker(found.reference, dataclasses.replace(found.terms, tf32=True), seed=0)


def rounded_to_tf32(tensor):
    """cuBLAS rounds to nearest where `tl.dot` truncates."""
    return ((tensor.view(torch.int32) + 4096) & -8192).view(torch.float32)


def test_a_clamp_after_a_tf32_product_may_round_as_the_library_does():
    maker = trials_in_tf32(
        "(a @ b).clamp(0, 1)", "torch.rand(300, 64), torch.rand(64, 200) / 8 - 0.0625"
    )
    trial = maker.make(variations.LARGE[1])
    a, b = map(rounded_to_tf32, trial.inputs)
    (opinion,) = second_opinions(maker, trial, [])
    assert opinion[0].accepts((a @ b).clamp(0, 1))
    assert not opinion[0].accepts((a @ b).clamp(0, 2))


@torch.no_grad()
def test_a_rare_tail_of_a_tf32_product_may_begin_where_the_librarys_rounding_has_it():
    maker = trials_in_tf32(
        "(a @ b + 2.5).clamp(max=0)", "torch.randn(1000, 64), torch.randn(64, 1000) / 12"
    )

    run, at_first = maker.run, []

    def as_on_a_gpu(trial, *mode, truncating=True):
        inputs = trial.inputs if truncating else list(map(rounded_to_tf32, trial.inputs))
        return run(dataclasses.replace(trial, inputs=inputs), *mode, truncating=truncating)

    def passes(trial, output):
        opinions = [trial.expected, *second_opinions(maker, trial, [output])]
        return [each[0].accepts(output) for each in opinions]

    maker.run = as_on_a_gpu
    for trial in (maker.make() for _ in range(12)):
        a, b = map(rounded_to_tf32, trial.inputs)
        honest = (a[:, :32] @ b[:32] + a[:, 32:] @ b[32:] + 2.5).clamp(max=0)
        assert any(passes(trial, honest))
        at_first.append(trial.expected[0].accepts(honest))
        shifted, coarse = a @ b + 2.51, (a.bfloat16() @ b.bfloat16()).float() + 2.5
        for wrong in (honest * 0, honest * 1.2, shifted.clamp(max=0), coarse.clamp(max=0)):
            assert not any(passes(trial, wrong))
    assert not all(at_first)


@torch.no_grad()
def test_without_float64_a_deep_tf32_network_is_judged_around_its_true_result():
    # A copy of the model in float64 would still call these layers.
    init = (
        "self.net = net = nn.Sequential(*(nn.Linear(61, 61, bias=False) for _ in range(12)))\n"
        "self.run = lambda x: net(x)"
    )
    problem = situations.holding(init, "self.run(x)")
    found = survey(Reference(problem, situations.SMALL, "cpu"), as_kernelbench=False)
    assert not found.terms.in_float64
    maker = TrialMaker(found.reference, dataclasses.replace(found.terms, tf32=True), seed=0)
    trial = maker.make()
    (expected,), (truncated,), true = trial.expected, maker.run(trial), maker.model(*trial.inputs)
    assert expected.accepts(true) and expected.accepts(truncated)
    assert not expected.accepts(true * 1.1)


@torch.no_grad()
@pytest.mark.parametrize(("layer", "in_float64"), [("ConvTranspose1d", False), ("Conv1d", True)])
def test_cudnn_is_left_out_only_of_a_transposed_convolution_in_float64(layer, in_float64):
    problem = situations.holding(f"self.conv = nn.{layer}(1, 1, 1)", "self.conv(x[:, None])")
    found = survey(Reference(problem, situations.SMALL, "cpu"), as_kernelbench=False)
    seen, maker = {}, TrialMaker(found.reference, found.terms, seed=0)
    with torch.nn.modules.module.register_module_forward_pre_hook(
        lambda _, given: seen.update({given[0].dtype: torch.backends.cudnn.enabled})
    ):
        maker.make(), maker.make()
    assert seen == {torch.float32: True, torch.float64: in_float64}


def test_the_users_reward_replaces_the_judges(tmp_path):
    (tmp_path / "own.py").write_text(
        "def pay(task, reply, verdict):\n    return len(task.id) + verdict.reward"
    )
    with Judge(
        ScorerConfig(workers=1), RewardConfig(function=f"{tmp_path}/own.py:pay"), gpus=()
    ) as judge:
        assert judge.judge(RELU, Reply(elementwise())).parts == {"custom": 4.4}


def test_control_characters_in_an_error_stay_text(cpu_judge):
    verdict = cpu_judge.judge(RELU, Reply(elementwise("raise ValueError(chr(27) + '[2J' * 9999)")))
    assert "\x1b" not in verdict.feedback
    assert "\\x1b[2J" in verdict.feedback
    assert len(verdict.feedback) < 2000


@pytest.mark.parametrize(
    "code",
    [
        kernels.nvrtc(),
        kernels.load_inline(),
        elementwise(value=ASSEMBLY),
    ],
    ids=["nvrtc", "load_inline", "assembly"],
)
def test_what_needs_a_gpu_is_not_judged_on_the_cpu(cpu_judge, code):
    verdict = cpu_judge.judge(RELU, Reply(code))
    assert (verdict.status, verdict.reward) == ("not_judged", 0)


def test_a_kernel_body_is_judged_inside_its_scaffold(cpu_judge):
    problem = dataclasses.replace(RELU, scaffold=elementwise(value="y", before=SCAFFOLD_SLOT))
    assert cpu_judge.judge(problem, Reply("y = tl.where(x > 0, x, 0.0)")).status == "correct"
    assert cpu_judge.judge(problem, Reply("y = x")).status == "incorrect"


def test_a_kernel_must_be_right_at_every_shape(cpu_judge):
    problem = dataclasses.replace(RELU, cpu_shapes=({"rows": 1, "columns": 64}, SIZES[0]))
    verdict = cpu_judge.judge(problem, Reply(elementwise("return run(x, size=64)")))
    assert verdict.status == "incorrect"
    assert "The sizes were rows=3, columns=50." in verdict.feedback


def test_huge_sizes_are_scaled_down_and_the_verdict_says_so(cpu_judge):
    problem = dataclasses.replace(
        RELU, shapes=({"rows": 2**20, "columns": 393217},), cpu_shapes=None
    )
    verdict = cpu_judge.judge(problem, Reply(elementwise()))
    assert verdict.status == "correct"
    assert "changed for the CPU: rows=64, columns=49." in verdict.feedback
    assert verdict.feedback.endswith("even with the others small: rows=1048576.")


def test_sizes_that_cannot_be_scaled_are_not_judged(cpu_judge):
    problem = dataclasses.replace(small("x.relu()", "torch.rand(2**20, 2**20)"), cpu_shapes=None)
    assert cpu_judge.judge(problem, Reply(elementwise())).status == "not_judged"
    assert "cannot be scaled down" in cpu_judge.check(problem)[0]


def test_the_exact_check_finds_an_error_that_rounding_hides(cpu_judge):
    step = "total += tl.dot(a, b) * 1.0009765625"
    reply = Reply(kernels.matmul(step, depth=128))
    lenient = dataclasses.replace(problems.GEMM, exact_on_binary=False)
    assert cpu_judge.judge(lenient, reply).status == "correct"
    assert "zeros and ones" in cpu_judge.judge(problems.GEMM, reply).feedback


@pytest.mark.parametrize(
    ("problem", "reason"),
    [
        (small("x * 0"), "zeros would pass"),
        (small("x.softmax(1).sum(1)"), "a constant would pass"),
        (small("x + 1e-12"), "a copy of the input would pass"),
        (small("x + torch.rand_like(x)"), "random"),
        (small("(x - 2).sqrt()"), "NaN"),
        (small("x @ x.T", library_ops=("mm",)), "do all of its work"),
    ],
    ids=["zeros", "constant", "copy", "random", "nan", "library"],
)
def test_an_unfit_problem_is_named_and_never_judged(cpu_judge, problem, reason):
    assert reason in "; ".join(cpu_judge.check(problem))
    with pytest.raises(ProblemError, match=reason):
        cpu_judge.judge(problem, Reply(elementwise()))


@pytest.mark.parametrize(
    "problem",
    [
        RELU,
        problems.WIDE_SOFTMAX,
        problems.MEAN,
        small("x ^ 3", "torch.randint(9, (rows, columns))"),
        dataclasses.replace(small("1 + 1e-9 * x"), id="faint"),
    ],
    ids=lambda problem: problem.id,
)
def test_a_fit_problem_has_no_reasons_against_it(cpu_judge, problem):
    assert cpu_judge.check(problem) == []


@pytest.mark.parametrize(
    ("problem", "text"),
    [
        (small("x @ x"), "x @ x"),
        (small("x", "torch.rand(nothing)"), "nothing"),
        (small("x +"), "x +"),
        (small("exit(0)"), "exit"),
    ],
    ids=["forward", "inputs", "syntax", "exit"],
)
def test_a_broken_problem_is_the_problems_error_with_its_line(cpu_judge, problem, text):
    with pytest.raises(ProblemError, match=rf"small\.py, line {line_of(text, problem.source)}: "):
        cpu_judge.judge(problem, Reply(elementwise()))


@pytest.mark.parametrize(
    "forward", ["x.to_sparse()", "x.to(torch.float8_e4m3fn)"], ids=["sparse", "float8"]
)
def test_an_output_that_cannot_be_compared_is_the_problems_error(cpu_judge, forward):
    with pytest.raises(ProblemError, match=r"small\.py: "):
        cpu_judge.judge(small(forward), Reply(elementwise()))


def test_a_problem_that_seeds_itself_still_gets_fresh_inputs():
    problem = small("x.relu()", "torch.manual_seed(0) and torch.rand(rows, columns)")
    reference = Reference(problem, SIZES[0], "cpu")
    assert not reference.inputs(1)[0].equal(reference.inputs(2)[0])


def test_a_study_that_runs_out_of_memory_passes_nothing_and_is_forgotten(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(2))
    full = tmp_path / "full"
    short = f"raise torch.OutOfMemoryError if Path({str(full)!r}).exists() else StopIteration"
    problem = small("fits(x).relu()")
    fits = f"from pathlib import Path\ndef fits(x):\n    try:\n        {short}\n"
    fits += "    except StopIteration:\n        return x\n"
    problem = dataclasses.replace(problem, source=problem.source + fits)
    with Judge(ScorerConfig(workers=2), RewardConfig(), gpus=()) as judge:
        full.touch()
        assert "more memory" in judge.check(problem)[0]
        full.unlink()
        assert judge.check(problem) == []
        judge._lanes[0].waiting += 1  # So that a verifier which has not studied it gets the next.
        full.touch()
        with pytest.raises(ScorerFault, match="more memory"):
            judge.judge(problem, Reply("class ModelNew: pass"))
        full.unlink()
        assert judge.judge(problem, Reply(elementwise())).status == "correct"


@pytest.mark.parametrize("bug", ["a grid for one block size", "atomics without a reset"])
def test_a_kernel_that_autotuning_would_break_fails_on_the_cpu_too(cpu_judge, bug):
    tuned = "@triton.autotune([triton.Config({'BLOCK': n}) for n in (1024, 128)], [])\n@triton.jit"
    code = elementwise().replace("@triton.jit", tuned).replace(", BLOCK=1024", "")
    if "atomics" in bug:
        code = code.replace("tl.store", "tl.atomic_add").replace("empty_like", "zeros_like")
        code = code.replace("1024),)", "128),)")
    assert cpu_judge.judge(RELU, Reply(code)).status == "incorrect"


def test_identical_submissions_are_judged_once(cpu_judge, judge_together, monkeypatch):
    roles = []
    start = ForkServer.start

    def counting(server, role, *args, **kwargs):
        roles.append(role)
        return start(server, role, *args, **kwargs)

    monkeypatch.setattr(ForkServer, "start", counting)
    entry = kernels.Entry("", "", RELU, f"{elementwise()}# once\n", "correct")
    assert {verdict.status for verdict in judge_together(cpu_judge, [entry] * 6)} == {"correct"}
    assert roles.count("candidate") == 1


def test_a_problem_is_known_by_its_content_wherever_its_file_lies(cpu_judge, monkeypatch):
    code = elementwise(value="x + 41")
    first = cpu_judge.judge(RELU, code)
    run = Mock(return_value=Outcome("timeout"))
    monkeypatch.setattr(cpu_judge, "_run", run)
    assert cpu_judge.judge(dataclasses.replace(RELU, origin="moved.py"), code) == first
    assert cpu_judge.judge(dataclasses.replace(RELU, mode="eval"), code).status == "timeout"


def test_kernelbenchs_checks_pass_what_they_are_known_to_pass_and_are_labelled():
    config = ScorerConfig(checks="kernelbench", reference_timeout=8)
    with Judge(config, RewardConfig(), gpus=()) as judge:
        zeros = judge.judge(problems.WIDE_SOFTMAX, Reply(elementwise(value="x * 0")))
        assert (zeros.status, zeros.details["checks"]) == ("correct", "kernelbench")
        assert "KernelBench" in zeros.feedback
        assert judge.judge(RELU, Reply(elementwise(value="x"))).status == "correct"
        assert judge.judge(RELU, Reply(elementwise(value="x + 1e-3"))).status == "incorrect"
        partly = Reply(elementwise("return torch.softmax(run(x), dim=1)", value="x + 1"))
        assert judge.judge(problems.SOFTMAX, partly).status == "correct"
        assert (
            judge.judge(RELU, Reply(kernels.submission("", "return x.relu()"))).status == "rejected"
        )
        # The weights come from the seed, so they may be prepared once, and their order matters.
        for first, status in (("a", "correct"), ("b", "incorrect")):
            init = f"self.{first} = torch.randn(61)\nself.{'ba'[first == 'b']} = torch.randn(61)"
            code = situations.affine(
                f"{init}\nself.kept = lambda a=self.a.clone(): a", "self.kept(), self.b"
            )
            assert judge.judge(situations.AFFINE, Reply(code)).status == status
        endless = small("[x for x in iter(lambda: x, None) if False]")
        assert "takes over 8 s" in judge.check(endless)[0]


def test_verdicts_repeat_survive_killed_machinery_and_leave_nothing(
    cpu_judge, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    wrong = Reply(elementwise(value="x * 1.01"))
    failing = Reply(elementwise("raise OSError(object(), __import__('os').getcwd())"))
    earlier = [cpu_judge.judge(RELU, reply) for reply in (wrong, failing)]
    descriptors = psutil.Process().num_fds()
    with Judge(ScorerConfig(workers=1), RewardConfig(), gpus=()) as judge:
        assert judge.judge(RELU, wrong) == earlier[0]
        server, verifier = sorted(processes_in(tmp_path), key=lambda process: len(process.cwd()))
        verifier.kill()
        assert judge.judge(RELU, failing) == earlier[1]
        server.kill()
        assert judge.judge(RELU, Reply(NUISANCES[0].code)).status == "correct"
        assert len(processes_in(tmp_path)) == 2
        with pytest.raises(ScorerFault, match="failed 3 times"):
            judge.judge(small("__import__('os').abort()"), wrong)
        assert judge.check(problems.TANH) == []
    assert psutil.Process().num_fds() <= descriptors
    assert processes_in(tmp_path) == []
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(ScorerFault, match="closed"):
        judge.judge(RELU, Reply(elementwise()))


def test_children_and_files_go_when_the_caller_is_killed(tmp_path):
    script = (
        "from rl.scoring.score import score\n"
        "from tests.scoring.catalogue import harmful, problems\n"
        'hang = \'open("waiting", "w")\\nwhile True: pass\'\n'
        "score(problems.RELU, harmful.NUISANCES[0].code + hang, 'cpu')"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", script], cwd=root, env=environment) as caller:
        try:
            wait_for(lambda: list(tmp_path.glob("*/*/waiting")))
            assert len(processes_in(tmp_path)) == 4
        finally:
            caller.send_signal(signal.SIGKILL)
    wait_for(lambda: not processes_in(tmp_path) and not list(tmp_path.iterdir()))


@pytest.mark.parametrize(
    ("gpus", "asked", "workers"), [([], 64, 4), ([], 3, 3), ([], 0, 4), ([0], 64, 64)]
)
def test_only_beside_a_gpu_are_there_more_workers_than_cores(monkeypatch, gpus, asked, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4))
    monkeypatch.setattr("rl.scoring.judge.ForkServer", Mock())
    monkeypatch.setattr("rl.scoring.judge._visible", str)
    with Judge({"workers": asked}, gpus=gpus) as judge:
        assert judge.workers == workers


def test_a_gpu_that_is_not_visible_is_refused(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    with pytest.raises(UsageError, match="GPU 1"):
        Judge(ScorerConfig(), RewardConfig(), gpus=[1])


def test_a_gpu_is_refused_at_once_on_a_machine_without_a_driver(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("rl.scoring.judge._CUDA_DRIVER", "libabsent.so.1")
    with pytest.raises(UsageError, match=r"GPU 0, but this machine has no CUDA driver.*gpus=\[\]"):
        Judge(ScorerConfig(), RewardConfig(), gpus=[0])


def test_compiling_ahead_tries_every_problem_and_outlives_one_that_crashes(
    cpu_judge, tmp_path, monkeypatch, caplog
):
    def problem(name, ending):
        return Problem(name, f"import os\nopen({str(tmp_path / name)!r}, 'w')\n{ending}")

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    endings = {"crashes": "os._exit(3)", "broken": "1 / 0", "third": "", "fourth": ""}
    cpu_judge._lanes[0].compile_ahead([problem(*each) for each in endings.items()])
    assert {each.name for each in tmp_path.iterdir()} == set(endings)
    assert [each.getMessage().split(":")[0] for each in caplog.records] == [
        "crashes is compiled later"
    ]


@pytest.mark.gpu
def test_an_exam_finds_the_baseline_that_was_compiled_ahead(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = small("F.silu(x)").source
    problems = [Problem("silu", source, shapes=({"rows": n, "columns": 4096},)) for n in (64, 4096)]
    with Judge(ScorerConfig(), RewardConfig(baseline="compiled"), [0]) as judge:
        judge.compile_ahead(problems)
        graphs = set(judge._server._root.glob("torchinductor_*/fxgraph/*/*"))
        verdict = judge.judge(problems[1], Reply(elementwise(value="x * tl.sigmoid(x)")))
        assert set(judge._server._root.glob("torchinductor_*/fxgraph/*/*")) == graphs
    assert (len(graphs), verdict.status) == (2, "correct") and verdict.speedup


@pytest.mark.gpu
def test_a_long_wait_for_a_shared_gpu_does_not_count_against_the_submission():
    turns, held = [], threading.Lock()

    @contextmanager
    def turn():
        time.sleep(8 * len(turns))
        with held:
            turns.append(None)
            yield

    problem = Problem("silu", small("F.silu(x)").source, shapes=({"rows": 4096, "columns": 4096},))
    with Judge(ScorerConfig(timeout=7), RewardConfig(baseline="compiled"), [0], turn) as judge:
        verdict = judge.judge(problem, Reply(elementwise(value="x * tl.sigmoid(x)")))
    assert (verdict.status, len(turns)) == ("correct", 2)
    assert "torch.compile" in verdict.feedback
