"""A written package, used as a model is. Its stand-in kernel adds 7, so a result tells who ran."""

import contextlib
import copy
import importlib
import inspect
import pickle
import sys
import threading
from unittest.mock import Mock

import pytest
import torch
from torch import nn

from rl.errors import RunError
from rl.graphs.cutting import Cut
from rl.graphs.package.writing import import_package, write_package
from rl.graphs.spelling import IMPORTS, function_source, indented
from rl.workflows.optimize import proof
from rl.workflows.optimize.machine import Machine
from rl.workflows.optimize.proof import prove, trials_of
from rl.workflows.optimize.report import in_words, report_of
from rl.workflows.optimize.subjects import subjects_of
from rl.workflows.optimize.survey import survey
from tests.blocks import Calling, Scaled


def in_pytorch(fragment, change=""):
    """A kernel's file that needs no Triton. `change` is done to its last output."""
    forward = function_source(fragment, "forward", "self").rstrip() + change
    return f"{IMPORTS}class ModelNew(torch.nn.Module):\n{indented(forward)}"


@pytest.fixture(scope="module")
def surveyed():
    x = torch.randn(6, 4)
    torch._dynamo.mark_dynamic(x, 0, min=3, max=20)
    with torch.random.fork_rng():
        [subject] = subjects_of(Scaled(), x, None)
        return subject, survey(subject, with_model=False)


@pytest.fixture
def package(surveyed, tmp_path, monkeypatch):
    blueprint = copy.deepcopy(surveyed[1].blueprint)
    [case] = blueprint.cases
    [(name, fragment)] = case.cuts["fused"].fragments.items()
    case.ways = {False: [("fused", None)], True: [("fused", None)]}
    write_package(tmp_path, blueprint, {name: in_pytorch(fragment, " + 7")})
    package = import_package(tmp_path)
    monkeypatch.setattr(package.guard, "devices_named", lambda _: [torch.device("cpu")])
    return package


@pytest.fixture(autouse=True)
def packages_forgotten():
    yield
    forget_packages()


def forget_packages():
    for name in [name for name in sys.modules if name.startswith("kernels_")]:
        del sys.modules[name]


def on_the_cpu(folder):
    package = import_package(folder)
    package.guard.devices_named = lambda _: [torch.device("cpu")]
    return package


def changed(model, part, **attributes):
    for name, value in attributes.items():
        setattr(part, name, value)
    return model(torch.randn(6, 4))


def with_a_global_hook(model):
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        return model(torch.randn(6, 4))


def ran(result):
    return bool(result["y"].min() > 3.5) and result["none"] is None


def test_the_kernel_runs_on_every_call_like_the_example(package):
    model = package.apply(package.apply(Scaled()))
    assert model.state_dict().keys() == Scaled().state_dict().keys()
    assert list(inspect.signature(model.forward).parameters) == ["x", "flip"]
    assert ran(model(torch.randn(3, 4))) and ran(model.eval()(x=torch.randn(20, 4), flip=False))
    with pytest.warns(UserWarning, match="saved without its kernels"):
        saved = pickle.dumps(model)
    assert b"kernels_" not in saved and type(pickle.loads(saved)) is Scaled
    package.guard.IMPORTABLE = True
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        nn.init.zeros_(twin.norm.weight)
        assert twin(torch.randn(6, 4))["y"].eq(7).all()


def test_a_model_with_kernels_is_optimised_again_as_it_was_built(package):
    model = package.apply(Scaled())
    [subject] = subjects_of(model, torch.randn(2, 4), None)
    assert type(pickle.loads(subject.source)[0]) is Scaled
    assert ran(model(torch.randn(6, 4))) and not ran(package.remove(model)(torch.randn(6, 4)))


def test_a_module_whose_code_was_edited_since_is_left_alone(package, monkeypatch):
    monkeypatch.setattr(Scaled, "normed", lambda self, x: self.norm(x) + self.twin)
    with pytest.warns(UserWarning, match="code of Scaled is not what was optimised"):
        assert not ran(package.apply(Scaled())(torch.randn(6, 4)))


def test_a_shallow_copy_runs_on_its_own_attributes(package):
    model = package.apply(Scaled())
    for twin in (copy.copy(model), model._replicate_for_data_parallel()):
        twin.factor, twin.twin = 0, model.twin
        with pytest.warns(UserWarning, match="value of factor"):
            assert not twin(torch.randn(6, 4))["y"].any()


def test_a_second_import_leaves_the_first_working(package, tmp_path, monkeypatch):
    model = package.apply(Scaled())
    monkeypatch.syspath_prepend(tmp_path.parent)
    [other] = importlib.import_module(tmp_path.name).operators.OPERATORS
    assert other.call.name() != package.operators.OPERATORS[0].call.name()
    assert ran(model(torch.randn(6, 4)))


def test_the_kernel_and_its_gradient_run_under_fullgraph(package):
    plain, model = Scaled(), package.apply(Scaled())
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    try:
        for rows in (6, 9):
            x = torch.randn(rows, 4, requires_grad=True)
            result = compiled(x)
            assert ran(result)
            found, wanted = (torch.autograd.grad(y["y"].sum(), x) for y in (result, plain(x)))
            torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)
    finally:
        torch._dynamo.reset()


def test_a_gradient_of_the_gradient_is_right(package):
    x, found = torch.randn(6, 4, requires_grad=True), []
    for model in (Scaled(), package.apply(Scaled())):
        [slope] = torch.autograd.grad(model(x)["y"].sum(), x, create_graph=True)
        found.append(torch.autograd.grad(slope.square().sum(), x))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: m(torch.randn(21, 4)), "at this size"),
        (lambda m: m(torch.randn(6, 2, 4)), "shapes, strides or types"),
        (lambda m: m(torch.randn(4, 6).t()), "shapes, strides or types"),
        (lambda m: m.double()(torch.randn(6, 4).double()), "shapes, strides or types"),
        (lambda m: m(torch.randn(6, 4), True), "these arguments"),
        (lambda m: setattr(m, "factor", 2) or m(torch.randn(6, 4)), "value of factor"),
        (lambda m: setattr(m, "norm", nn.Tanh()) or m(torch.randn(6, 4)), "value of class"),
        (lambda m: m.norm.register_forward_hook(lambda *_: None) and m(torch.ones(6, 4)), "hooks"),
        (lambda m: m._config.by.update(a=0.5) or m(torch.randn(6, 4)), "value of _config"),
        (lambda m: changed(m, m, act=torch.sin), "value of act"),
        (lambda m: changed(m, m, shift=-1.0), "value of shift"),
        (lambda m: changed(m, m.norm, bias=nn.Parameter(torch.ones(4))), "value of bias"),
        (lambda m: changed(m, m, twin=nn.Parameter(torch.ones(4))), "untied"),
        (lambda m: changed(m, m.norm, forward=torch.neg), "hooks"),
        (lambda m: m(torch.randn(6, 4).as_subclass(type("Mine", (torch.Tensor,), {}))), "subclass"),
        (with_a_global_hook, "hooks on all"),
        (lambda m: torch.autocast("cpu")(m)(torch.randn(6, 4)), "autocast"),
        (lambda m: torch.func.vmap(lambda x: {"y": m(x)["y"]})(torch.ones(2, 6, 4)), "torch.func"),
    ],
)
def test_pytorch_stands_in_on_what_was_not_verified(package, call, words):
    with pytest.warns(UserWarning, match=f"PyTorch stands in.*{words}"):
        assert not ran(call(package.apply(Scaled())))


def packaged(model, inputs, folder, way=("fused", None), change=""):
    with torch.random.fork_rng():
        found = survey(subjects_of(model, inputs, None)[0], with_model=False)
    [case] = found.blueprint.cases
    case.ways = {False: [way], True: [way]}
    fragments = found.blueprint.fragments(case.cuts.values(), found.costs)
    write_package(folder, found.blueprint, {x: in_pytorch(fragments[x], change) for x in fragments})
    return on_the_cpu(folder).apply(model)


def test_arguments_that_share_memory_give_pytorchs_result(tmp_path):
    model = Calling(lambda x, y: (x.add_(1), y.exp() * 2)[1])
    packaged(model, (torch.randn(3), torch.randn(3)), tmp_path)
    x = torch.zeros(3)
    torch.testing.assert_close(model(x, x.view(3)), 2 * torch.ones(3).exp())
    with pytest.warns(UserWarning, match="one tensor for two arguments"):
        model(x, x)


def test_a_kernel_gets_aligned_tensors_whatever_the_stride_of_a_single_row(tmp_path):
    change = " + 7 * (x0.data_ptr() % 16 == 0)"
    model = packaged(nn.Tanh(), torch.ones(1, 3), tmp_path, change=change)
    assert model(torch.zeros(1, 9)[:, 1:4]).eq(7).all()


def test_an_output_needs_a_gradient_only_where_pytorchs_does(tmp_path):
    def function(x, y):
        frozen = x.exp()
        return frozen, frozen * y, (frozen * y).detach() + 1

    model = packaged(Calling(function), (torch.randn(3), torch.randn(3)), tmp_path)
    x, y = torch.randn(3), torch.randn(3, requires_grad=True)
    for run in (model, torch.compile(model, fullgraph=True, backend="aot_eager")):
        results = run(x, y)
        assert [each.requires_grad for each in results] == [False, True, False]
        torch.testing.assert_close(torch.autograd.grad(results[1].sum(), y)[0], x.exp())


def test_an_unused_output_adds_nothing_to_the_gradient(tmp_path):
    model = Calling(lambda x, w: (((y := x.sin()) * w).abs().sqrt(), y * 2))
    packaged(model, (torch.randn(3), torch.randn(3)), tmp_path)
    x, w = torch.zeros(3, requires_grad=True), torch.ones(3, requires_grad=True)
    (used := model(x, w)[1]).sum().backward()
    assert "kernels_" in used.grad_fn.name() and x.grad.tolist() == [2, 2, 2] and w.grad is None


def test_a_gradient_penalty_passes_through_a_silu(tmp_path):
    def function(x, unread):
        return nn.functional.silu(x) + unread

    model = packaged(Calling(function), (torch.randn(3), torch.randn(3)), tmp_path)
    given, found = [torch.linspace(-1, n, 3).requires_grad_() for n in (1, 2)], []
    for result in (function(*given), model(*given)):
        slopes = torch.autograd.grad(result.square().sum(), given, create_graph=True)
        found.append(torch.autograd.grad(torch.cat(slopes).square().sum(), given))
    assert "kernels_" in result.grad_fn.name()
    torch.testing.assert_close(*found)


def test_a_kernel_in_tf32_gives_way_once_that_is_switched_off(tmp_path):
    model, products = nn.Linear(2, 2), torch.backends.cuda.matmul
    before, products.allow_tf32 = products.allow_tf32, True
    try:
        packaged(model, torch.ones(2, 2), tmp_path, ("own_products", None), " + 7")
        assert model(torch.zeros(2, 2)).min() > 6
        products.allow_tf32 = False
        assert model(torch.zeros(2, 2)).max() < 1
    finally:
        products.allow_tf32 = before


def test_where_pytorch_was_fastest_the_guard_costs_nothing_and_hooks_still_run(
    tmp_path, monkeypatch
):
    compile, matched = torch.compile, []
    monkeypatch.setattr(torch, "compile", lambda function, **_: compile(function, backend="eager"))
    monkeypatch.setattr(torch._dynamo.config, "skip_nnmodule_hook_guards", True)
    model = packaged(Scaled(), x := torch.randn(2, 4), tmp_path, (None, "default"))
    try:
        assert model(x)["y"].any()
        monkeypatch.setattr(on_the_cpu(tmp_path).guard.Case, "match", matched.append)
        model.norm.register_forward_hook(lambda *given: given[-1] * 0)
        assert not model(x)["y"].any() and not matched
    finally:
        torch._dynamo.reset()


def test_without_the_interpreter_the_cpu_is_no_verified_device(package, monkeypatch):
    monkeypatch.undo()
    with pytest.warns(UserWarning, match="TRITON_INTERPRET=1"):
        assert not ran(package.apply(Scaled())(torch.randn(6, 4)))


@pytest.mark.parametrize(
    ("forward", "backward", "refused"),
    [("", "", []), ("", " * 1.01", [True]), (" * (1 + (len(x0) == 20))", "", [False, True])],
)
def test_the_proof_refuses_a_wrong_gradient_or_size(
    surveyed, monkeypatch, forward, backward, refused
):
    subject, found = copy.deepcopy(surveyed)
    [(name, fragment)] = found.blueprint.cases[0].cuts["fused"].fragments.items()
    kernels = {
        name: in_pytorch(each, backward)
        for name, each in found.blueprint.gradients[name][1].fragments.items()
    }
    kernels[name] = in_pytorch(fragment, forward)

    monkeypatch.setattr(proof, "import_package", on_the_cpu)
    trials = prove(subject, found, kernels, ["eager"])
    assert [each.gradients for each in trials if each.complaint] == refused
    ways = found.blueprint.cases[0].ways
    assert [key for key in ways if ("fused", None) not in ways[key]] == refused


@pytest.mark.slow
def test_a_language_models_kernel_is_put_together_in_the_sandbox(surveyed, tmp_path, monkeypatch):
    subject, found = copy.deepcopy(surveyed)
    [(name, fragment)] = found.blueprint.cases[0].cuts["fused"].fragments.items()
    monkeypatch.setenv("MADE_UP_KEY", "made-up")
    (private := tmp_path / "private").write_text("made-up")
    # It is right only where it finds neither.
    looking = f"""
import contextlib, os
FOUND = "MADE_UP_KEY" in os.environ
with contextlib.suppress(PermissionError):
    FOUND |= bool(open({str(private)!r}).read())
import torch  # The baselines compile code from files like that.
theirs = eval(compile("lambda x: -x", {str(private)!r}, "eval"))
torch.compile(theirs, backend="eager")(torch.ones(1))
"""
    kernels = {name: looking + in_pytorch(fragment, " + FOUND")}
    with contextlib.closing(Machine()) as machine:
        trials = trials_of(subject, found, kernels, ["eager"], False, machine)
    assert any(each.cut for each in trials) and not any(each.complaint for each in trials)


@pytest.mark.parametrize(
    ("times", "chosen", "words"),
    [
        ([3, 1, 4, 2], [("fused", "default")], "2.00 times as fast"),
        ([3, 1.96, 5, 2], [(None, "default"), ("fused", "default")], "Nothing was won"),
        ([3, 4, 5, 2], [(None, "default"), ("fused", None)], "Nothing was won"),
    ],
)
def test_the_fastest_way_is_used_even_if_it_is_pytorchs(
    surveyed, monkeypatch, tmp_path, times, chosen, words
):
    subject, found = copy.deepcopy(surveyed)
    [(name, fragment)] = found.blueprint.cases[0].cuts["fused"].fragments.items()
    found.blueprint.device = "a made-up GPU"
    monkeypatch.setattr(proof, "import_package", on_the_cpu)
    monkeypatch.setattr(proof, "seconds_of", lambda step: step())
    monkeypatch.setattr(
        proof, "in_rounds", lambda all: {x: all[x]() or n for x, n in zip(all, times, strict=True)}
    )
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    kernels, found.room, alone = {name: in_pytorch(fragment)}, 2, threading.Lock()

    def run(function, *given, among=1):
        with alone:
            forget_packages()
            return function(*copy.deepcopy(given))

    run(proof.compile_ahead, subject, found, (0, True), "compiled")
    trials = trials_of(subject, found, kernels, ["eager", "compiled"], True, Mock(run=run))
    proof.write_best(tmp_path, found, kernels, trials)
    assert found.blueprint.cases[0].ways == {False: chosen, True: chosen}
    assert words in "".join(in_words(report_of(found, [], {}, trials, [])))


def test_a_proof_that_fails_side_by_side_is_made_again_in_one_process(surveyed):
    subject, found = copy.deepcopy(surveyed)
    found.room, whole = 2, proof.Trial("all", "", False, None, None)

    def run(function, *given, among=1, **_):
        if among > 1:
            raise RunError("the GPU ran out of memory.")
        return [whole]

    assert trials_of(subject, found, {}, ["eager"], True, Mock(run=run)) == [whole]
    assert "ran out of memory" in found.notes[-1]


def test_a_faster_cut_without_kernels_does_not_displace_the_kernels(surveyed):
    case = copy.deepcopy(surveyed[1].blueprint.cases[0])
    case.cuts["bare"] = Cut(case.graph, {})
    times = {"fused": 2, "bare": 1, None: 3}
    trials = [proof.Trial(case.name, "", False, cut, None, each) for cut, each in times.items()]
    kernels = dict.fromkeys(case.cuts["fused"].fragments, "")
    assert proof._best(trials, case, kernels) == [("bare", None), ("fused", None)]
