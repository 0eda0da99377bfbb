import torch
from hypothesis import given
from hypothesis import strategies as st

from rl.training.packing import pack
from tests.tiny_models import batch_of

# So few kinds of token that sequences often share a start, or contain one another.
tokens = st.lists(st.integers(0, 2), min_size=1, max_size=6)
pairs = st.lists(st.tuples(tokens, tokens), max_size=9)


def contexts(rows):
    """For each row, the tokens that it attends to, itself included."""
    segments, seen = rows.segments, []
    for keys, queries in zip(
        segments.key_rows.split(list(segments.key_lengths)), segments.query_lengths, strict=True
    ):
        for end in range(len(keys) - queries + 1, len(keys) + 1):
            assert keys[end - 1] == len(seen)
            assert rows.positions[keys[:end]].tolist() == list(range(end))
            seen.append(rows.tokens[keys[:end]].tolist())
    return seen


@given(pairs, st.integers(1, 30), st.integers(1, 5))
def test_every_masked_token_is_predicted_once_from_exactly_its_own_past(pairs, budget, shares):
    batch = batch_of(pairs)
    predicted = []
    for rows in (rows for share in pack(batch, budget, shares) for rows in share):
        seen = contexts(rows)
        for row, index in zip(rows.target_rows.tolist(), rows.target_index.tolist(), strict=True):
            same_sequence = batch.sequence_ids[:index] == batch.sequence_ids[index]
            assert seen[row] == batch.tokens[:index][same_sequence].tolist()
            predicted.append(index)
        assert torch.equal(rows.target_tokens, batch.tokens[rows.target_index])
    assert sorted(predicted) == batch.loss_mask.nonzero()[:, 0].tolist()


@given(pairs, st.integers(1, 30), st.integers(1, 5))
def test_ranks_get_equally_many_microbatches_within_the_budget(pairs, budget, shares):
    packed = pack(batch_of(pairs), budget, shares)
    assert len(packed) == shares
    assert len({len(share) for share in packed}) == 1
    for rows in (rows for share in packed for rows in share):
        assert 1 <= len(rows.tokens) <= budget or len(rows.segments.query_lengths) == 1


def test_a_groups_prompt_is_computed_once():
    prompt = list(range(100))
    [[rows]] = pack(batch_of([(prompt, [sample, 7, 7]) for sample in range(8)]), 1000)
    assert len(rows.tokens) == 100 + 8 * 2


def test_so_is_a_prompt_that_is_longer_than_the_budget():
    batch = batch_of([(list(range(100)), [sample, 7, 7]) for sample in range(8)])
    [share] = pack(batch, 40, spare=10)
    assert [len(rows.tokens) for rows in share] == [100 + 5 * 2, 100 + 3 * 2]


def test_ranks_are_balanced_by_tokens():
    pairs = [([index], [1] * length) for index, length in enumerate([90, 30, 30, 30])]
    assert [len(rows.tokens) for [rows] in pack(batch_of(pairs), 1000, 2)] == [90, 90]
