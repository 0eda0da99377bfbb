from types import SimpleNamespace
from typing import get_args, get_type_hints

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.problems.schedules.compiling import compile_solutions, compilers
from rl.config.tasks import TasksConfig
from rl.forms.cards import ANY_CARD, CARDS
from rl.forms.choice import by_likely_speed
from rl.forms.product import Product, product_schedules, shared_bytes
from rl.forms.schedule import Schedule, Shape
from rl.scoring.protocol import Device
from rl.tasks.catalog import find_problem
from rl.tasks.suites.scheduled import GELU, PRODUCTS, kind_of, solution, valid_schedules

H100 = CARDS["H100"]
sizes = st.one_of(st.integers(1, 5000), st.sampled_from([64, 512, 4096]))


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.builds(Shape, sizes, sizes, sizes), st.sampled_from(list(PRODUCTS.values())))
def test_any_shape_has_schedules_and_tma_only_where_its_rows_are_aligned(shape, product):
    portable = set(product_schedules(product, shape, ANY_CARD))
    assert {each.form for each in portable} == {"plain"}
    aligned = shape.n * product.itemsize % 16 == shape.k * product.itemsize % 16 == 0
    for card in CARDS.values():
        valid = product_schedules(product, shape, card)
        assert portable <= set(valid)
        assert any(each.form == "tma" for each in valid) == (card.tma and aligned)
        assert all(each.split == 1 or each.split * each.k <= shape.k for each in valid)


def test_a_product_beyond_32_bit_offsets_has_no_schedule():
    assert not valid_schedules(find_problem("gemm_nn_65536x32768x64"), H100)
    assert not valid_schedules(find_problem("gptq_matmul_65536x32768x128"), H100)


def test_a_very_tall_product_has_only_tiles_that_a_grid_can_count():
    valid = valid_schedules(find_problem("gemm_nn_4194304x64x64"), H100)
    assert min(each.m for each in valid if each.form != "persistent") == 128


def test_a_solution_opens_with_its_problem_and_its_choices_and_only_the_form_changes_the_rest():
    problem = find_problem("gemm_tn_256x512x8192")
    assert solution(problem, Schedule(64, 32, 128, 4, 3, 8, "tma")).splitlines()[:6] == [
        "# a @ b.T with M, N, K = 256, 512, 8192",
        "# Sum: long. Result: small",
        "BM, BN, SPLIT = 64, 32, 8",
        "# Form: tma",
        "BK, STAGES, WARPS = 128, 3, 4",
        "",
    ]
    texts = {
        solution(problem, each).partition("\n\n")[2] for each in valid_schedules(problem, H100)
    }
    assert len(texts) == 3
    assert solution(find_problem("gemm_tn"), Schedule()).startswith("# a @ b.T\nBM")


def test_the_short_gelu_is_pytorchs_to_far_below_float16s_rounding():
    large = torch.logspace(1, 38, 1000)
    x = torch.cat([torch.linspace(-10, 10, 100_001), large, -large])
    tl = SimpleNamespace(abs=torch.abs, maximum=torch.clamp_min, exp2=torch.exp2)
    exec(GELU, names := {"x": x, "tl": tl})
    exact = torch.nn.functional.gelu(x.double())
    torch.testing.assert_close(names["x"].double(), exact, atol=4e-6, rtol=2e-7)


def test_the_config_offers_each_card():
    assert get_args(get_args(get_type_hints(TasksConfig)["card"])[0]) == tuple(CARDS)


def test_the_rule_of_thumb_splits_a_long_thin_product_and_gives_a_large_one_large_tiles():
    thin, large = (
        by_likely_speed(product_schedules(Product(), shape, H100), shape, H100)[0]
        for shape in (Shape(64, 64, 16384), Shape(8192, 8192, 8192))
    )
    assert thin.split > 1 and (large.split, large.m * large.n) == (1, 128 * 256)


@pytest.mark.slow
def test_the_compiler_gives_each_form_wgmma_within_the_memory_that_was_reckoned(
    tmp_path, monkeypatch
):
    cases = {
        "gemm_nn_4096x4096x4096": Schedule(128, 256, 64, 8, 4, form="persistent"),
        "gemm_tf32_4096x4096x4096": Schedule(128, 128, 32, 4, 6, form="tma"),
        "gemm_tn_256x256x4096": Schedule(64, 64, 128, 4, 4),
    }
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with compilers(Device(), cores=1) as compiler:
        for id, schedule in cases.items():
            problem = find_problem(id)
            assert schedule in valid_schedules(problem, H100)
            used = compiler.submit(compile_solutions, tmp_path, problem, [schedule]).result()
            reckoned = shared_bytes(PRODUCTS[kind_of(problem)], schedule)
            assert reckoned / 2 < used.shared_bytes <= reckoned
            assert used.wgmma and not used.spilled_bytes
            assert used.tma == (schedule.form in ("tma", "persistent"))
