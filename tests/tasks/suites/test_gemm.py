import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rl.errors import ProblemError
from rl.tasks.catalog import find_problem, load_problems

sizes = st.integers(1, 40)


def test_suite_has_a_thousand_grid_shapes_in_each_layout():
    grid = {2**power for power in range(6, 15)} | {12288}
    for layout in ("nn", "tn"):
        problems = load_problems(["gemm"], ids=[f"gemm_{layout}_*"])
        shapes = {tuple(problem.shapes[0].values()) for problem in problems}
        assert sum(set(shape) <= grid for shape in shapes) == 1000
        assert any(all(size % 2 for size in shape) for shape in shapes)


def test_every_problem_is_checked_exactly_and_rewarded_smoothly():
    rules = {(each.exact_on_binary, each.reward_preset) for each in load_problems(["gemm"])}
    assert rules == {(True, "smooth")}


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.sampled_from(["nn", "tn"]), sizes, sizes, sizes)
def test_any_size_is_a_problem_whose_source_has_that_size(layout, m, n, k):
    name = f"gemm_{layout}_{m}x{n}x{k}"
    problem = find_problem(name)
    assert load_problems(["gemm"], ids=[name]) == [problem]
    module = {}
    exec(problem.source, module)
    a, b = module["get_inputs"]()
    assert (a.shape, b.shape) == ((m, k), (k, n) if layout == "nn" else (n, k))
    product = module["Model"]()(a, b)
    assert (product.shape, product.dtype) == ((m, n), torch.float16)


@pytest.mark.parametrize("name", ["gemm_nn_0x4x4", "gemm_nt_4x4x4", "gemm_nn_4x4"])
def test_malformed_size_is_no_problem(name):
    with pytest.raises(ProblemError, match="no built-in problem"):
        find_problem(name)
