"""What a verifier keeps from one request to the next: its arena, and the trials of groups."""

import torch

from rl.config.scoring import SHARED_PART
from rl.scoring.arena import POISON_BYTE, Arena, HostArena
from rl.scoring.gpu.shared_memory import GpuArena
from rl.scoring.gpu.stopwatch import torch_bytes
from rl.scoring.requests import Examine
from rl.scoring.verifier.draws import Draws
from rl.scoring.verifier.exam import ROUND_BYTES
from rl.scoring.verifier.survey import Survey

# Between submissions a verifier with a GPU of its own keeps at most this much of it.
_IDLE_GPU_BYTES = 8 << 30
# There, trials are kept for a group only while this share of the GPU stays free.
_FREE_SHARE = 0.3
# On a shared GPU it keeps at most this share of what the other processes leave.
_SHARE_OF_LEFT = 0.25
# Of that budget. The rest is for what an exam leaves in PyTorch's cache.
_FOR_TRIALS = 0.75


class Holdings:
    def __init__(self, on_gpu: bool, shared: bool) -> None:
        self._on_gpu, self._shared = on_gpu, on_gpu and shared
        self._arena: Arena | None = None
        self._draws: dict[int, dict[int, Draws]] = {}
        """By the group's seed, and then by the exam's."""
        self._left = 0
        """The bytes of a shared GPU that no other process held when this turn began."""
        self._budget = 0.0

    @property
    def groups(self) -> frozenset[int]:
        return frozenset(self._draws)

    def begin_turn(self) -> None:
        if self._shared:
            self._left, total = self._left_and_total()
            self._budget = min(SHARED_PART * total, _SHARE_OF_LEFT * self._left)

    def others_may_run_short(self) -> bool:
        """Whether a candidate has taken enough in this turn for the other roles to miss it."""
        return self._shared and self._left - self._left_and_total()[0] > self._budget / 2

    def taken_by_the_candidate(self) -> bool:
        """On a GPU of the Scorer's own, nobody else can have taken most of it."""
        left, total = self._left_and_total()
        return not self._shared and left < total / 4

    def draws_for(self, request: Examine, found: Survey, seed: int) -> Draws:
        if request.seed not in request.awaited:
            return self._draws.get(request.seed, {}).get(seed) or Draws(found, seed)
        kept = self._draws.setdefault(request.seed, {})
        return kept.setdefault(seed, Draws(found, seed, self._has_room))

    def forget_trials(self) -> None:
        self._draws.clear()

    def arena_of(self, nbytes: int) -> Arena:
        if self._arena is None or self._arena.nbytes < nbytes:
            self._close_arena()
            if not self._on_gpu:
                self._arena = HostArena.create(max(nbytes, 1 << 20))
            else:
                # Room for a whole round from the start saves mapping it again in mid-exam.
                self._arena = GpuArena.create(max(nbytes, ROUND_BYTES + (1 << 20)))
        return self._arena

    def wipe_arena(self) -> None:
        """It holds the outputs of the last submission, which may have met the same inputs."""
        if self._arena:
            self._arena.window(0, self._arena.nbytes).fill_(POISON_BYTE)

    def tidy_up(self, groups: frozenset[int]) -> None:
        """Keeps the trials of these groups at most, and gives back memory that others may need."""
        over = self.groups - groups
        self._draws = {seed: each for seed, each in self._draws.items() if seed in groups}
        if not self._on_gpu:
            self._close_arena()
        elif self._shared:
            self.keep_within(self._budget)
        elif over or not self._draws:
            if not self._draws and self._arena_bytes > 2 * ROUND_BYTES:
                self._close_arena()
            if torch_bytes("reserved") > _IDLE_GPU_BYTES:
                torch.cuda.empty_cache()

    def keep_within(self, most: float) -> None:
        """Gives up first what is the quickest to make again."""
        for give_up in (lambda: None, self._close_arena, self.forget_trials):
            if not self._on_gpu or self._held_bytes <= most:
                return
            give_up()
            torch.cuda.empty_cache()

    def _has_room(self) -> bool:
        if self._shared:
            arena = max(self._arena_bytes, ROUND_BYTES)
            return torch_bytes("allocated") + arena < _FOR_TRIALS * self._budget
        if not self._on_gpu:
            return True
        free, total = torch.cuda.mem_get_info()
        return free > _FREE_SHARE * total

    def _left_and_total(self) -> tuple[int, int]:
        free, total = torch.cuda.mem_get_info()
        return free + self._held_bytes, total

    @property
    def _held_bytes(self) -> int:
        return torch_bytes("reserved") + self._arena_bytes

    @property
    def _arena_bytes(self) -> int:
        return self._arena.nbytes if self._arena else 0

    def _close_arena(self) -> None:
        if self._arena is not None:
            self._arena.close()
            self._arena = None
