import re

import pytest
import torch

from rl.forms.cards import ANY_CARD
from rl.problem import Problem
from rl.scoring.verifier.profile import Profiler
from rl.workflows.table.assembly import assembled
from rl.workflows.table.posing import Posing, pose_all

SOURCE = """
import torch

batch = 2

class Model(torch.nn.Module):
    def __init__(self):
        super(Model, self).__init__()
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4))

    def forward(self, x):
        x = torch.nn.functional.dropout(self.layers(x), 0.0).relu().flatten(2)
        return (x @ x.mT).tanh(), x.sum(1)

def get_inputs():
    return [torch.randn(batch, 3, 6, 6)]
"""
LIBRARY = ("convolution", "mm", "addmm", "bmm")


def posed(library=LIBRARY, source=SOURCE):
    problem = Problem("mine", source, shapes=({}, {"batch": 3}), library_ops=library)
    return pose_all([problem], Posing(True, 3, True, ANY_CARD))[0]


def built(source, name):
    exec(source, names := {})
    torch.manual_seed(0)
    return names[name]()


@pytest.mark.parametrize("column", ["flat", "fragments"])
def test_the_parts_make_the_whole_at_each_size_with_its_running_statistics(column):
    parts = posed().parts[column]
    ours, theirs = built(assembled(parts, {}), "ModelNew"), built(SOURCE, "Model")
    with torch.no_grad():
        for x in (torch.randn(2, 3, 6, 6), torch.randn(3, 3, 6, 6)):
            torch.testing.assert_close(tuple(ours(x)), theirs(x))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert len(parts.fragments) == 2 if column == "flat" else len(parts.fragments) > 4


def test_only_what_a_problem_allows_is_left_to_the_library():
    allowed, bare = (posed(library).parts["fragments"] for library in (LIBRARY, ()))
    for word in ("F.conv2d", " @ "):
        assert word in allowed.forward and word not in bare.forward
        assert any(word in each.source for each in bare.fragments)
    assert any(".permute(0, 3, 1, 2)" in each.source for each in allowed.fragments)


def test_kernels_that_use_the_same_names_keep_their_own():
    source = re.sub(r"x = torch.*\n.*", "return (x.relu() @ x).sin()", SOURCE)
    parts = posed(source=source).parts["fragments"]
    kernel = """
from __future__ import annotations
import torch
STEP = batch = {0}
def scale(x, STEP=STEP):
    batch = STEP
    return x * batch
def forward(x):
    global STEP
    STEP += 1
    return scale(x) + scale(0, STEP=7) + (lambda: STEP)()
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return (forward(x),)
"""
    kernels = {x.id: kernel.format(2 if "relu" in x.id else 10) for x in parts.fragments}
    x = torch.randn(2, 3, 6, 6)
    found = built(assembled(parts, kernels), "ModelNew")(x)
    torch.testing.assert_close(found, ((x * 2 + 3) @ x) * 10 + 11)


def after_convolution(line):
    source = re.sub(r"x = torch.*\n.*", f"x = self.layers[0](x)\n        return {line}", SOURCE)
    return source, posed(source=source).parts["fragments"]


@pytest.mark.parametrize(
    "line",
    [
        "x.relu().tanh()",
        "x.clone().detach().relu() + x",
        "torch.nn.functional.group_norm(x, 2).relu()",
        "torch.nn.functional.layer_norm(x, (4,)).relu()",
        "x.softmax(1) * 2",
    ],
)
def test_a_full_fragment_still_lays_its_result_back_and_its_prompt_says_so(line):
    _, parts = after_convolution(line)
    assert len(parts.fragments) == 2  # One for each size.
    for fragment in parts.fragments:
        assert "t2.contiguous()" in fragment.source and "clone" not in fragment.source


def test_a_kernel_that_leaves_its_result_as_it_lies_gains_nothing():
    source, parts = after_convolution("x.relu()")
    lazy = {x.id: x.source.replace(".contiguous()", "") for x in parts.fragments}
    x = torch.randn(2, 3, 6, 6)
    found, right = built(assembled(parts, lazy), "ModelNew")(x), built(source, "Model")(x)
    torch.testing.assert_close(found, right, check_stride=True)


@pytest.mark.parametrize("view", ["", ".detach()", "[0]", ".t()"])
def test_a_copy_that_is_kept_from_a_write_is_not_dropped(view):
    source = f"""
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(4, 4))

    def forward(self, x):
        old = self.total{view}.clone()
        self.total.add_(x)
        return old * x

def get_inputs():
    return [torch.randn(4, 4)]
"""
    parts = pose_all([Problem("mine", source)], Posing(True, 3, True, ANY_CARD))[0].parts
    x = torch.randn(4, 4)
    found = built(assembled(parts["fragments"], {}), "ModelNew")(x)
    torch.testing.assert_close(found, built(source, "Model")(x))


def test_a_problem_that_branches_on_its_values_is_asked_only_as_it_is():
    found = posed(source=SOURCE.replace("return (x @", "return x if x.sum() > 0 else (x @"))
    assert "cannot trace" in found.fault
    assert [len(found.asked(column)) for column in ("raw", "flat", "fragments")] == [1, 0, 0]


@pytest.mark.parametrize(
    ("given", "copies"),
    [
        ("x", 0),
        ("x[0, 0].t()", 0),
        ("x[0, 0, 0]", 0),
        ("x.mT", 1),
        ("x[:, 1]", 1),
        ("x[0, 0, :, 0]", 1),
    ],
)
def test_a_linear_layer_is_one_call_of_the_library_however_its_input_lies(given, copies):
    source = re.sub(r"x = torch.*\n.*", f"return self.layers({given}).relu()", SOURCE)
    source = re.sub(r"torch.nn.Sequential.*", "torch.nn.Linear(6, 5)", source)
    parts = posed(source=source).parts["fragments"]
    ours, x = built(assembled(parts, {}), "ModelNew"), torch.randn(2, 3, 6, 6)
    with torch.no_grad(), Profiler() as profiler:
        found = ours(x)
    assert profiler.profile.computing == {"addmm", "relu"}
    assert parts.forward.count(".contiguous()") == 2 * copies
    torch.testing.assert_close(found, built(source, "Model")(x))


def test_a_constructor_that_reads_a_size_gets_the_one_that_the_problem_is_cut_at():
    source = SOURCE.replace(
        "\n\n    def forward", "\n        self.h = torch.ones(batch, 1)\n\n    def forward"
    )
    source = source.replace("x.sum(1)", "x.sum(1) + self.h")
    problem = Problem("mine", source, cpu_shapes=({"batch": 3},), library_ops=LIBRARY)
    parts = pose_all([problem], Posing(False, 3, True, ANY_CARD))[0].parts["fragments"]
    ours = built(assembled(parts, {}), "ModelNew")
    theirs, x = built(source.replace("batch = 2", "batch = 3"), "Model"), torch.randn(3, 3, 6, 6)
    torch.testing.assert_close(tuple(ours(x)), theirs(x))
