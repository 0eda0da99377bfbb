import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rl.errors import ProblemError
from rl.tasks.catalog import find_problem, load_problems
from rl.tasks.suites.templates import gptq_matmul, gptq_mlp


def pack(nibbles):
    """Each row's values, eight to an int32, through bytes rather than shifts."""
    pairs = nibbles[:, 0::2] + 16 * nibbles[:, 1::2]
    return pairs.to(torch.uint8).contiguous().view(torch.int32)


@pytest.mark.parametrize("template", [gptq_matmul, gptq_mlp])
@settings(max_examples=20, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**31), groups=st.integers(1, 3), words=st.integers(1, 3))
def test_dequantize_undoes_gptq_packing(template, seed, groups, words):
    generator = torch.Generator().manual_seed(seed)
    group_size, columns = 16, 8 * words
    values = torch.randint(0, 16, (groups * group_size, columns), generator=generator)
    zeros = torch.randint(1, 17, (groups, columns), generator=generator)
    scales = torch.rand(groups, columns, generator=generator)
    group_of_row = torch.arange(len(values)) // group_size
    expected = (values - zeros[group_of_row]) * scales[group_of_row]
    assert torch.equal(template.dequantize(pack(values.T).T, pack(zeros - 1), scales), expected)


def test_suite_runs_from_one_row_to_2048_with_the_smooth_reward():
    problems = load_problems(["gptq"])
    rows = {shape["M"] for problem in problems for shape in problem.shapes}
    assert (min(rows), max(rows)) == (1, 2048)
    assert {problem.reward_preset for problem in problems} == {"smooth"}


@pytest.mark.parametrize("kind", ["matmul", "mlp"])
def test_baseline_gives_the_same_result_on_dequantized_weights(kind):
    problem = find_problem(f"gptq_{kind}_3x16x256")
    reference, baseline = {}, {}
    exec(problem.source, reference)
    exec(problem.baseline, baseline)
    x, *packed = reference["get_inputs"]()
    weights = [reference["dequantize"](*packed[at : at + 3]) for at in range(0, len(packed), 3)]
    timed_on = [(each.shape, each.dtype) for each in baseline["get_inputs"]()]
    assert timed_on == [(each.shape, torch.float16) for each in (x, *weights)]
    assert torch.equal(baseline["Model"]()(x, *weights), reference["Model"]()(x, *packed))


@pytest.mark.parametrize("name", ["gptq_matmul_1x12x128", "gptq_mlp_1x16x100"])
def test_size_that_cannot_be_packed_is_refused(name):
    with pytest.raises(ProblemError, match="multiple of 8, and K of 128"):
        find_problem(name)
