import re

import pytest
import torch

from rl.forms.cards import ANY_CARD
from rl.problem import Problem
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


def test_a_problem_that_branches_on_its_values_is_asked_only_as_it_is():
    found = posed(source=SOURCE.replace("return (x @", "return x if x.sum() > 0 else (x @"))
    assert "cannot trace" in found.fault
    assert [len(found.asked(column)) for column in ("raw", "flat", "fragments")] == [1, 0, 0]
