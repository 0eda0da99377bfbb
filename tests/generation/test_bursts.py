import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.generation.bursts import LONGEST_BURST, burst_length

CONTEXT = 100
_REQUESTS = st.lists(st.tuples(st.integers(1, CONTEXT - 1), st.integers(1, 200)), min_size=1)


@given(_REQUESTS, st.integers(1, 100))
def test_a_burst_stays_within_the_context_and_the_blocks_that_are_booked_ahead(requests, copies):
    length = burst_length(requests * copies, CONTEXT)
    assert 1 <= length <= LONGEST_BURST
    assert all(computed + length <= CONTEXT for computed, _ in requests)


@pytest.mark.parametrize(("count", "length"), [(1, 8), (35, 8), (64, 16), (128, 32), (1000, 32)])
def test_more_requests_get_a_longer_burst(count, length):
    assert burst_length([(10, 90)] * count, CONTEXT) == length


def test_a_burst_lasts_as_long_as_any_request_wants_more():
    assert burst_length([(10, 11), (20, 25)], CONTEXT) == 5
    assert burst_length([(11, 11)], CONTEXT) == 1
