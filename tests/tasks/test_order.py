import json
import random

from hypothesis import given
from hypothesis import strategies as st

from rl.seeds import derive_seed
from rl.tasks.order import TaskOrder

ids = st.lists(st.text(max_size=3), min_size=1, max_size=12, unique=True)


@given(ids, st.integers(0, 99), st.integers(1, 7))
def test_every_epoch_has_every_task_once_however_it_is_taken(ids, seed, size):
    order = TaskOrder(ids, seed)
    taken = [task for _ in range(3 * len(ids)) for task in order.take(size)]
    for epoch in range(3):
        assert sorted(taken[epoch * len(ids) : (epoch + 1) * len(ids)]) == sorted(ids)


@given(ids, st.integers(0, 40))
def test_a_restored_order_goes_on_where_it_stood(ids, taken):
    first, second = TaskOrder(ids, 1), TaskOrder(ids[::-1], 1)
    first.take(taken)
    second.load_state_dict(first.state_dict())
    assert first.take(30) == second.take(30)


def test_a_stored_count_alone_names_the_place_that_it_did_in_the_first_release():
    order, tasks = TaskOrder("edcba", 4), list("abcde")
    order.load_state_dict({"taken": 12})
    assert order.take(3) == random.Random(derive_seed(4, "order", 2)).sample(tasks, 5)[2:]


@given(ids, st.lists(st.integers(0, 9), min_size=1, max_size=6))
def test_added_tasks_join_every_epoch_from_the_present_one_and_are_restored(ids, waits):
    first, second, new = TaskOrder(ids, 1), TaskOrder(ids, 1), []
    for wait in waits:
        first.take(wait)
        new.append(f"made {len(new)}")
        first.add(new[-1])
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    size = len(ids + new)
    assert (taken := first.take(4 * size)) == second.take(4 * size)
    assert new[-1] in taken[:size]
    assert all(3 <= taken.count(id) <= 5 for id in ids + new)


def test_epochs_and_seeds_shuffle_differently():
    tasks = list("abcdefghij")
    order = TaskOrder(tasks, 0)
    assert (
        len(
            {tuple(each) for each in (order.take(10), order.take(10), TaskOrder(tasks, 1).take(10))}
        )
        == 3
    )
