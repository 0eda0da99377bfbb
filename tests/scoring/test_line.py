import threading
import time

from rl.scoring.line import Line


def test_those_that_wait_together_share_a_seed_until_one_has_been_examined():
    line = Line()
    with line.join("a") as first, line.join("a") as second, line.join("b") as other:
        assert first.seed == second.seed != other.seed
        with line.served(first):
            assert line.awaited() == {second.seed, other.seed}
        with line.join("a") as late, line.served(second):
            assert late.seed != first.seed
            assert line.awaited() == {late.seed, other.seed}
    assert not line.awaited()


def test_a_group_that_has_left_or_has_no_subject_is_not_joined():
    line = Line()
    with line.join("a") as refused:
        pass
    with line.join("a") as later, line.join() as one, line.join() as another:
        assert len({refused.seed, later.seed, one.seed, another.seed}) == 4


def test_the_oldest_group_goes_first():
    line, order = Line(), []

    def wait(ticket):
        with line.served(ticket):
            order.append(ticket)

    with line.join("a") as a1, line.join("b") as b, line.join("a") as a2:
        threads = [threading.Thread(target=wait, args=[each]) for each in (b, a2)]
        with line.served(a1):
            for count, thread in enumerate(threads, 1):
                thread.start()
                while len(line._ready) < count:
                    time.sleep(0.01)
        for thread in threads:
            thread.join()
    assert order == [a2, b]
