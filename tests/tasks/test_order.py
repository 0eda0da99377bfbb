from hypothesis import given
from hypothesis import strategies as st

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


def test_epochs_and_seeds_shuffle_differently():
    tasks = list("abcdefghij")
    order = TaskOrder(tasks, 0)
    assert (
        len(
            {tuple(each) for each in (order.take(10), order.take(10), TaskOrder(tasks, 1).take(10))}
        )
        == 3
    )
