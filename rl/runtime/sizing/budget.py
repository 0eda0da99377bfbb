"""Adds up the ranks on each GPU, and refuses a placement that cannot fit."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cache

from rl.config.generation import GeneratorConfig
from rl.config.root import Config
from rl.config.scoring import ScorerConfig
from rl.config.sync import SyncConfig
from rl.config.training import Layout, TrainerConfig
from rl.errors import UsageError
from rl.models.setup import ModelSetup
from rl.runtime.placement import Card, Placement, Role
from rl.runtime.sizing import memory
from rl.runtime.sizing.memory import GIB, Need


class Budget:
    def __init__(
        self,
        placement: Placement,
        setup: ModelSetup,
        sizes: Mapping[Card, float],
        generator: GeneratorConfig,
        trainer: TrainerConfig,
        reference: Layout,
        scorer: ScorerConfig | None,
        sync: SyncConfig,
        copies: int = 1,
    ) -> None:
        """`sizes` has the bytes of each GPU that is to be checked. `copies` of the run share it.
        `scorer` is None where no kernels are judged."""
        self._placement, self._setup, self._sizes, self._copies = placement, setup, sizes, copies
        self._generator, self._trainer, self._reference = generator, trainer, reference
        self._scorer, self._stages = scorer, sync.staging and "trainer" in placement.ranks
        self._need = cache(self._work_out_need)
        self._tenants: dict[Card, list[Role]] = defaultdict(list)
        for role in placement.ranks:
            for card in placement.cards(role):
                if card in sizes:
                    self._tenants[card] += [role] * copies

    @classmethod
    def of(
        cls,
        config: Config,
        placement: Placement,
        setup: ModelSetup,
        sizes: Mapping[Card, float],
        *,
        copies: int = 1,
    ) -> "Budget":
        scorer = config.scorer if config.tasks.factory is None else None
        sections = config.generator, config.trainer, config.reference, scorer, config.sync
        return cls(placement, setup, sizes, *sections, copies)

    def enforce(self) -> None:
        """Refuses on what is certain alone, so that whatever fits may run."""
        for card, roles in self._tenants.items():
            size = self._sizes[card]
            if (least := sum(self._need(role, size).least for role in roles)) > size:
                shares = {role: roles.count(role) * self._need(role, size).least for role in roles}
                listed = ", ".join(f"{role} {_gib(own)}" for role, own in shares.items() if own)
                raise UsageError(
                    f"{card} has {_gib(size)} GiB and cannot hold {_gib(least)} ({listed}), before "
                    f"any activations. {self._remedy(roles, max(shares, key=shares.__getitem__))}"
                )
            if "generator" in roles:
                self._enforce_one_sequence(size)

    def doubts(self) -> list[str]:
        """For each mix of roles, if the estimate says that its GPU may run out of memory."""
        over = [card for card in self._tenants if self._peak(card) > self._sizes[card]]
        firsts = {tuple(self._tenants[card]): card for card in reversed(over)}
        return [self._doubt(card) for card in over if card in firsts.values()]

    def _doubt(self, card: Card) -> str:
        roles = self._tenants[card]
        remedy = self._remedy(roles, roles[0])
        if "trainer" in roles and self._copies == 1:
            remedy = "Lower trainer.microbatch_tokens, or set trainer.activation_checkpointing."
        return (
            f"{card} has {_gib(self._sizes[card])} GiB, and the longest microbatches may need "
            f"about {_gib(self._peak(card))}. {remedy}"
        )

    def describe(self) -> str:
        lines = ["Estimated GPU memory of a rank, in GiB:"]
        for role in self._placement.ranks:
            for card in self._placement.cards(role)[:1]:
                need = self._need(role, self._sizes[card])
                parts = Counter(need.certain) + Counter(need.likely)
                listed = ", ".join(f"{name} {_gib(own)}" for name, own in parts.items())
                lines.append(f"{role:<10} {_gib(need.peak):>5}  {listed}".rstrip())
        card = max(self._tenants, key=self._peak)
        peak, size = _gib(self._peak(card)), _gib(self._sizes[card])
        runs = f" for {self._copies} runs" if self._copies > 1 else ""
        return "\n".join([*lines, f"The fullest is {card}, with {peak} of {size}{runs}."])

    def _peak(self, card: Card) -> float:
        return sum(self._need(role, self._sizes[card]).peak for role in self._tenants[card])

    def _work_out_need(self, role: Role, size: float) -> Need:
        model, context = self._setup.architecture, self._setup.context_length
        shared = self._placement.shares_gpu(role)
        if role == "generator":
            return memory.generator_need(
                self._generator, model, size, shares_gpu=shared, stages=self._stages
            )
        if role == "scorer":
            scorer = self._scorer
            return memory.scorer_need(scorer, size, shares_gpu=shared) if scorer else Need()
        if role == "trainer":
            return memory.trainer_need(self._trainer, model, context)
        return memory.reference_need(self._reference, model, context)

    def _enforce_one_sequence(self, size: float) -> None:
        """vLLM does not start with a cache that is shorter than the longest sequence."""
        settings, context = self._generator, self._setup.context_length
        certain = self._need("generator", size).certain
        room, remedy = certain["KV cache"], "Raise generator.kv_cache_gib"
        if not (settings.kv_cache_gib or self._placement.shares_gpu("generator")):
            room = max(size * memory.DEDICATED_FRACTION - certain["weights"], 0)
            remedy = "Raise generator.tp"
        wanted = context * memory.cache_per_token(self._setup.architecture, settings.tp)
        if wanted > room:
            raise UsageError(
                f"the Generator's KV cache has at most {room / GIB:.3g} GiB, and one sequence of "
                f"{context} tokens takes {wanted / GIB:.3g}. {remedy}, or lower "
                "generator.max_new_tokens."
            )

    def _remedy(self, roles: list[Role], largest: Role) -> str:
        *others, last = self._changes(roles, largest)
        return f"Try {', '.join(others)}{' or ' * bool(others)}{last}."

    def _changes(self, roles: list[Role], largest: Role) -> Iterator[str]:
        if self._copies > 1:
            yield "learn.together = false"
        if len(set(roles)) > 1:
            yield "GPUs of its own for each role"
        if largest == "generator":
            yield from ("a larger generator.tp", "a small generator.kv_cache_gib")
            if self._stages:
                yield "sync.staging = false"
        elif largest == "scorer":
            yield "fewer scorer.spares"
        else:
            yield f"a larger {largest}.dp_shard"
        if largest == "trainer" and not self._trainer.lora_rank:
            yield "trainer.lora_rank"


def _gib(size: float) -> str:
    return f"{size / GIB:.1f}"
