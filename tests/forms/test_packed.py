import pytest

from benchmarks.problems.schedules.compiling import compile_solutions, compilers
from rl.forms.cards import ANY_CARD, CARDS
from rl.forms.schedule import Schedule
from rl.scoring.protocol import Device
from rl.tasks.catalog import find_problem
from rl.tasks.suites.scheduled import valid_schedules


def packed(id, card=CARDS["H100"]):
    return [each for each in valid_schedules(find_problem(id), card) if each.form == "packed"]


@pytest.mark.parametrize("id", ["gptq_matmul", "gptq_mlp", "gptq_mlp_1x8x128"])
def test_packed_weights_need_nothing_of_the_card(id):
    assert packed(id, ANY_CARD) == packed(id) != []


def test_no_schedule_has_more_strips_than_a_grid_can_count():
    assert packed(f"gptq_matmul_1x{32 * 65_535}x128")
    assert not packed(f"gptq_matmul_1x{32 * 65_535 + 8}x128")


@pytest.mark.slow
def test_only_the_warps_last_sums_pass_through_shared_memory(tmp_path, monkeypatch):
    id, schedule = "gptq_mlp_8x11008x4096", Schedule(8, 32, 512, 4, stages=1, form="packed")
    assert schedule in packed(id)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with compilers(Device(), cores=1) as compiler:
        used = compiler.submit(compile_solutions, tmp_path, find_problem(id), [schedule]).result()
    assert used.shared_bytes == 4 * schedule.warps * schedule.m * schedule.n
    assert not used.spilled_bytes
