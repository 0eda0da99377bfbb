"""What a verifier keeps of a shared GPU, on one whose memory is scripted."""

from types import SimpleNamespace

import pytest
import torch

from rl.scoring.requests import Examine
from rl.scoring.verifier import holdings
from rl.scoring.verifier.holdings import Holdings

GIB = 1 << 30
SURVEY = SimpleNamespace(terms=SimpleNamespace(unchecked_state=False))


class Card:
    """Of 80 GiB, so the budget is 5. The trials go when the verifier forgets their group."""

    def __init__(self, monkeypatch):
        self.others, self.trials, self.cache, self.arena = 20, 0, 0, 0
        self.held = Holdings(on_gpu=True, shared=True)
        monkeypatch.setattr(holdings, "torch_bytes", self._torch_bytes)
        monkeypatch.setattr(holdings.GpuArena, "create", self._create)
        monkeypatch.setattr(torch.cuda, "empty_cache", self._empty_cache)
        monkeypatch.setattr(torch.cuda, "mem_get_info", self._mem_get_info)

    def examine(self, trials, cache):
        self.held.begin_turn()
        self.held.arena_of(1)
        request = Examine(None, "", 0, seed=7, seconds=1, compiled_ahead=True, awaited={7})
        self.trials, self.cache = trials, cache
        return self.held.draws_for(request, SURVEY, seed=0)

    def _torch_bytes(self, kind):
        return (self.trials + self.cache * (kind == "reserved")) * GIB

    def _create(self, nbytes):
        self.arena = 1
        return SimpleNamespace(nbytes=GIB, close=lambda: setattr(self, "arena", 0))

    def _empty_cache(self):
        self.trials, self.cache = self.trials * bool(self.held.groups), 0

    def _mem_get_info(self):
        return (80 - self.others - self.trials - self.cache - self.arena) * GIB, 80 * GIB


@pytest.mark.parametrize(
    ("others", "trials", "cache", "kept"),
    [
        (20, 2, 1, (2, 1, 1)),
        (20, 2, 9, (2, 0, 1)),
        (20, 4.5, 0, (4.5, 0, 0)),
        (20, 6, 0, (0, 0, 0)),
        (76, 2, 0, (0, 0, 0)),
    ],
)
def test_no_more_than_the_budget_outlasts_a_turn(others, trials, cache, kept, monkeypatch):
    card = Card(monkeypatch)
    card.others = others
    card.examine(trials, cache)
    card.held.tidy_up(frozenset({7}))
    assert (card.trials, card.cache, card.arena) == kept


@pytest.mark.parametrize(("trials", "keeps"), [(2, True), (3, False)])
def test_trials_stop_being_kept_well_before_the_budget(trials, keeps, monkeypatch):
    assert Card(monkeypatch).examine(trials, cache=9)._keeps() == keeps


@pytest.mark.parametrize(("taken", "missed"), [(1, False), (3, True)])
def test_only_a_candidate_that_took_much_is_waited_for(taken, missed, monkeypatch):
    card = Card(monkeypatch)
    card.examine(trials=2, cache=9)
    card.others += taken
    assert card.held.others_may_run_short() == missed
