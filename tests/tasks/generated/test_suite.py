import hashlib
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.errors import ProblemError
from rl.tasks.catalog import find_problem, load_problems
from rl.tasks.generated import WORKED_LEVELS, load_source, problem_named, worked_solution
from rl.tasks.generated.levels import WIDE_LEVELS
from rl.tasks.generated.recipe import VERSION
from rl.tasks.generated.suite import structure_of
from rl.tasks.generated.wide import structure_in

TRAIN = load_source("generated/train:600")
TEST = load_source("generated/test:200")
# Results are only comparable while these hold. A change to a problem needs a new VERSION.
DIGESTS = {2: ("6367220b43659239", "dfef4d62cef704c5")}
WIDE_DIGESTS = {2: ("96e20c5a230dddf4", "c8d7cad6b1f03625", "3051e2ef4fbaf130", "8242238c5ca10148")}


def digest(source, levels=range(24)):
    problems = [each for each in load_source(source) if each.level in levels]
    content = [(each.id, each.source, each.level, each.cpu_shapes) for each in problems]
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def test_an_id_names_the_same_problem_throughout_a_version():
    assert (digest("generated/train:3000"), digest("generated/test:1200:7")) == DIGESTS[VERSION]


def test_a_wide_id_names_the_same_problem_throughout_a_version():
    found = digest("generated/wide-train:450"), digest("generated/wide-test:90")
    later = (digest("generated/wide-train:450", [level]) for level in (24, 25))
    assert (*found, *later) == WIDE_DIGESTS[VERSION]


@pytest.mark.parametrize("number", [18, 71, 105, 115])
def test_a_norm_over_a_size_that_a_pool_has_made_does_not_break_the_file(number):
    compile(problem_named(f"gen{VERSION}_test_L21_s0_{number}").source, "problem", "exec")


def test_a_source_gives_its_count_of_distinct_problems_evenly_over_the_levels():
    problems = load_source("generated/train:3000")
    assert len({problem.source for problem in problems}) == 3000
    assert Counter(problem.level for problem in problems) == dict.fromkeys(range(1, 7), 500)
    assert problems[:600] == TRAIN
    assert max(len(problem.source) for problem in problems) < 1200


def test_the_wide_levels_share_a_count_and_keep_their_test_structures_out_of_training():
    train, test = load_source("generated/wide-train:450"), load_source("generated/wide-test:90")
    assert Counter(problem.level for problem in train) == {
        level: 10 * share for level, (_, share) in WIDE_LEVELS.items()
    }
    assert find_problem(test[-1].id) == test[-1]
    assert not {*map(structure_of, train + TRAIN)} & {*map(structure_of, test + TEST)}


def test_a_change_of_layout_does_not_move_a_problem_to_the_other_split():
    laid_back = [x for x in load_source("generated/wide-train:450") if ".contiguous()" in x.source]
    assert laid_back
    for problem in laid_back:
        without = re.sub(r".*\.contiguous\(\)\n", "", problem.source)
        assert structure_in(without) == structure_in(problem.source)


def test_another_seed_gives_other_problems():
    assert load_source("generated/test:200:0") == TEST
    other = load_source("generated/test:200:1")
    assert not {each.id for each in other} & {each.id for each in TEST}
    assert len({each.source for each in other} & {each.source for each in TEST}) < 5


@given(st.sampled_from(["train", "test"]), st.integers(1, 12), st.integers(0, 10**18 - 1))
def test_an_id_is_an_identifier_that_finds_its_problem_again(split, count, seed):
    last = load_source(f"generated/{split}:{count}:{seed}")[-1]
    assert last.id.isidentifier()
    assert find_problem(last.id) == last


def test_the_catalog_narrows_a_generated_source_like_any_other():
    chosen = load_problems(["generated/test:200"], levels=[3])
    assert chosen == [problem for problem in TEST if problem.level == 3]
    assert find_problem(f"generated/test:200:{TEST[7].id}") == TEST[7]
    with pytest.raises(ProblemError, match="no problem of generated/train:12 is called"):
        load_problems(["generated/train:12"], ids=[TEST[0].id])


def test_only_the_lower_levels_of_the_training_split_have_worked_solutions():
    solved = [problem for problem in TRAIN + TEST if worked_solution(problem)]
    assert solved == [problem for problem in TRAIN if problem.level in WORKED_LEVELS]
    assert set(range(1, 24)) - set(WORKED_LEVELS) == {5, 6}
    assert not any(map(worked_solution, load_source("generated/wide-test:13")))
    assert worked_solution(find_problem("relu")) is None
    assert worked_solution(replace(TRAIN[0], source=TEST[0].source)) is None


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("generated", "must be generated/train:COUNT"),
        ("generated/train", "must be generated/train:COUNT"),
        ("generated/validation:5", "or generated/test:COUNT"),
        ("generated/train:-5", "must be generated/train:COUNT"),
        ("generated/train:5:x", "with :SEED after it"),
        ("generated/train:0", "the count must be from 1 to 100000"),
        ("generated/test:99999999999", "the count must be from 1 to 100000"),
    ],
)
def test_a_bad_source_is_told_how_to_be_written(source, message):
    with pytest.raises(ProblemError, match=message):
        load_problems([source])


def test_an_id_of_another_version_or_level_is_refused():
    with pytest.raises(ProblemError, match="from version 99 of the generator"):
        problem_named("gen99_train_L1_s0_0")
    with pytest.raises(ProblemError, match="levels 1 to 25"):
        problem_named(f"gen{VERSION}_train_L26_s0_0")
    assert problem_named("softmax") is None


def test_generating_imports_no_torch():
    code = (
        "import sys; from rl.tasks.catalog import load_problems;"
        "print(len(load_problems(['generated/train:12'])), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "12 False\n"
