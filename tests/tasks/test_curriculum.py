import json

from rl.tasks.curriculum import WINDOW, Curriculum
from tests.episodes import group_of

LEVELS = {"a": 1, "b": 1, "c": 2, "d": 5}


def passing(task, share):
    return [group_of(*[float(index % 8 < share * 8) for index in range(WINDOW)], task=task)]


def test_a_level_opens_only_when_the_one_below_passes_often_enough():
    curriculum = Curriculum(LEVELS, 0, promotion_rate=0.3)
    curriculum.observe([group_of(1.0, 1.0, task="a")])
    curriculum.observe(passing("a", 0.25))
    assert set(curriculum.take(50)) == {"a", "b"}
    curriculum.observe(passing("b", 0.5))
    assert set(curriculum.take(50)) == {"a", "b", "c"}


def test_a_mastered_level_gives_way_to_one_with_mixed_results():
    curriculum = Curriculum(LEVELS, 0, promotion_rate=0.9)
    curriculum.observe(passing("a", 1.0))
    curriculum.observe(passing("c", 0.5))
    assert 850 < curriculum.take(1000).count("c") < 1000


def test_a_restored_curriculum_goes_on_alike():
    first, second = Curriculum(LEVELS, 0, 0.3), Curriculum(LEVELS, 0, 0.3)
    first.observe(passing("a", 0.875))
    first.take(7)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert first.take(40) == second.take(40)


def test_a_task_of_a_new_level_waits_unless_a_higher_one_is_open_and_is_restored():
    first, second = Curriculum(LEVELS, 0, 0.3), Curriculum(LEVELS, 0, 0.3)
    first.observe(passing("a", 0.5))
    first.take(7)
    for each in (first, second):
        for id, level in {"low": 0, "same": 2, "high": 3}.items():
            each.add(id, level)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert (taken := first.take(99)) == second.take(99)
    assert set(taken) == {"low", "a", "b", "c", "same"}
