"""The file of `rl optimize`, used as a model is. Its stand-in kernel answers 7 to everything, so a
result shows which side ran; PyTorch's own model is the judge of the rest."""

import copy
import warnings
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad

from rl.problem import Problem
from rl.scoring.guard.writing import with_guard
from rl.scoring.signature import call_signature
from rl.scoring.submissions import without_guard
from rl.types import Verdict

PROBLEM = """\
import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, width, scale=2.0):
        super().__init__()
        self.linear, self.extra, self.scale = nn.Linear(width, width), {extra}, scale

    def forward(self, x):
        return {result}
"""
KERNEL = """\
import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, width, scale=2.0):
        super(ModelNew, self).__init__()
        self.{name}, self.extra = nn.Linear(width, width), {extra}

    def forward(self, x):
        return 7
"""
PLAIN = "self.extra(self.linear(x)) * self.scale"
X = torch.linspace(-1, 1, 16).reshape(4, 4).clone()


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with warnings.catch_warnings(), torch.set_grad_enabled(True):
        warnings.filterwarnings("ignore", "PyTorch stands in")
        yield


def defined(source, name):
    names = {"__name__": "written"}
    exec(source, names)
    return names[name]


def models(
    extra="nn.Identity()", result=PLAIN, name="linear", built=(4,), device="cpu", x=X, **settings
):
    problem = Problem("p", PROBLEM.format(extra=extra, result=result), **settings)
    details = {"device": device, "verified_calls": [[call_signature([4]), call_signature([x])]]}
    verdict = Verdict("correct", 1.0, code=KERNEL.format(name=name, extra=extra), details=details)
    ours = defined(with_guard(problem, verdict), "ModelNew")(*built)
    theirs = defined(problem.source, "Model")(*built)
    ours.load_state_dict(theirs.state_dict(), strict=False)
    return ours, theirs


@torch.no_grad()
def side(ours, theirs, x=X):
    """Which one ran. If it is PyTorch, its result and state must be the reference's."""
    with torch.random.fork_rng([]):
        result = ours(x)
    if not torch.is_tensor(result):
        return "kernel"
    torch.testing.assert_close(result, theirs(x))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    return "PyTorch"


def test_the_kernel_runs_where_it_was_verified():
    ours, theirs = models()
    assert side(ours, theirs) == side(copy.deepcopy(ours).eval(), theirs, X + 1) == "kernel"
    assert ours.requires_grad_(False)(x=X) == 7
    with torch.inference_mode():
        assert type(ours)(width=4)(X) == 7


def test_gradients_are_pytorchs():
    ours, theirs = models()
    gradients = []
    for model in (ours, theirs):
        x = X.clone().requires_grad_()
        gradients.append(torch.autograd.grad(model(x).square().sum(), [x, *model.parameters()]))
    torch.testing.assert_close(*gradients)
    with pytest.warns(UserWarning, match=r"not verified with gradients.*torch\.no_grad"):
        ours(X)
    with forward_ad.dual_level():
        assert side(ours, theirs, forward_ad.make_dual(X, X)) == "PyTorch"


@pytest.mark.parametrize(
    "x",
    [X[:3], X.T, X[:1].expand(4, 4), torch.ones(17)[1:].view(4, 4), X[None], torch._neg_view(X)],
    ids=["shape", "transposed", "expanded", "unaligned", "rank", "negated"],
)
def test_other_inputs_go_to_pytorch(x):
    assert side(*models(), x) == "PyTorch"


def test_other_arguments_types_and_devices_go_to_pytorch(monkeypatch):
    assert side(*models(built=(4, 3.0))) == side(*models(device="NVIDIA H200")) == "PyTorch"
    assert side(*(model.double() for model in models()), X.double()) == "PyTorch"
    with torch.autocast("cpu"):
        assert side(*models()) == "PyTorch"
    ours, theirs = models()
    ours.linear.weight.data = ours.linear.weight.T.contiguous().T
    assert side(ours, theirs) == "PyTorch"
    monkeypatch.delenv("TRITON_INTERPRET")
    assert side(*models()) == "PyTorch"


def test_a_problems_dtype_is_the_one_that_its_weights_must_have():
    ours, theirs = models(dtype="bfloat16", x=X.bfloat16())
    assert side(ours, theirs) == "PyTorch"
    assert side(ours.bfloat16(), theirs.bfloat16(), X.bfloat16()) == "kernel"


@pytest.mark.parametrize(
    ("settings", "in_training", "in_eval"),
    [
        ({"extra": "nn.BatchNorm1d(4)"}, "kernel", "PyTorch"),
        ({"extra": "nn.BatchNorm1d(4)", "mode": "eval"}, "PyTorch", "kernel"),
        ({"extra": "nn.Dropout(0.5)"}, "PyTorch", "kernel"),
        ({"result": "nn.functional.dropout(x)"}, "PyTorch", "PyTorch"),
        ({"result": "x * self.training"}, "kernel", "PyTorch"),
    ],
)
def test_a_mode_that_computes_something_else_goes_to_pytorch(settings, in_training, in_eval):
    pair = models(**settings)
    assert side(*pair) == in_training
    assert side(*(model.eval() for model in pair)) == in_eval
    assert side(*(model.train() for model in pair)) == in_training


def test_one_frozen_layer_is_another_mode():
    ours, theirs = models("nn.BatchNorm1d(4)")
    ours.extra.eval(), theirs.extra.eval()
    assert side(ours, theirs) == "PyTorch"


def test_with_weights_under_other_names_it_raises_instead():
    ours, theirs = models(name="other")
    assert side(ours, theirs) == "kernel"
    with pytest.raises(RuntimeError, match=r"with gradients.*for lack of `linear\.weight`"):
        ours(X)


def test_the_file_needs_no_kernelsmith_and_gives_its_kernel_back_to_the_scorer():
    text, notes = with_guard(Problem("p", ""), Verdict("correct", 1.0, code="x = 1\n")), []
    assert "from rl" not in text and "import rl" not in text
    assert without_guard(text, Path("a.py"), notes.append).strip() == "x = 1"
    assert without_guard("x = 1", Path("b.py"), notes.append) == "x = 1"
    assert notes == ["a.py: judging the kernel alone, without the guard that follows it."]
