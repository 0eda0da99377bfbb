"""The debugging run: sample, recompute, update, sync, and compare again."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import cycle, islice

import torch
from torch import Tensor

from rl.actors.mesh import together
from rl.actors.team import Team
from rl.loss.batching import build_batch
from rl.loss.registry import build_loss
from rl.parity.diagnosis import Evidence, diagnose, relative_errors
from rl.parity.report import Comparison, Mismatch, ParityReport
from rl.preflight import Plan
from rl.seeds import derive_seed
from rl.sync.calls import SyncError
from rl.types import Batch, Episode, Group, Reply, Request, Turn, Verdict

PROMPTS, SAMPLES, NEW_TOKENS = 4, 2, 48
# The update grows through these until a sync that did nothing could not pass.
RATES = (1e-4, 4e-4, 2e-3, 1e-2, 5e-2)
# Below this a few tokens make up the whole gap, and any temperature might fit them by chance.
_LEAST_TELLING_GAP = 0.003

Trace = Callable[[list[int], list[int]], Awaitable[Tensor]]


@dataclass(frozen=True)
class Bounds:
    mean: float
    token: float
    layer: float


def bounds_of(plan: Plan) -> Bounds:
    if plan.config.run.bitwise:
        return Bounds(mean=0.0, token=0.0, layer=0.0)
    if plan.setup.device == "cpu":
        return Bounds(mean=1e-4, token=1e-3, layer=1e-4)
    # In bf16 single tokens stray far, so only the mean is held to a bound.
    return Bounds(mean=plan.config.logprob_gap_bound("cuda"), token=math.inf, layer=0.05)


class ParityProbe:
    def __init__(self, plan: Plan, team: Team) -> None:
        self._plan, self._team, self._bounds = plan, team, bounds_of(plan)
        self._temperature = plan.config.generator.temperature
        self._tasks = list(islice(cycle(plan.prompts), PROMPTS))
        self._report = ParityReport()
        self._version = 0

    async def run(self) -> ParityReport:
        try:
            self._report.mismatch = await self._first_mismatch()
        except SyncError as error:
            self._report.mismatch = Mismatch(
                "tied embeddings" if "tied" in str(error) else None, str(error)
            )
        return self._report

    async def _first_mismatch(self) -> Mismatch | None:
        team = self._team
        self._report.transport = (await team.sync.publish(0)).transport
        batch = await team.reference.annotate(await self._sample())
        name = "Generator and Trainer"
        if found := await self._compare(name, batch, batch.sampler_logprobs, team.generator.trace):
            return found
        if batch.reference_logprobs is not None:
            name, other = "ReferenceModel and Trainer", batch.reference_logprobs
            if found := await self._compare(name, batch, other, team.reference.trace):
                return found
        if found := await self._update(batch):
            return found
        await team.sync.publish(self._version)
        batch, name = await self._sample(), "Generator and Trainer, after a sync"
        return await self._compare(name, batch, batch.sampler_logprobs, team.generator.trace)

    async def _sample(self) -> Batch:
        """Nothing is scored, so every reply gets the same empty verdict."""
        config, prompts = self._plan.config, self._plan.prompts
        length = min(NEW_TOKENS, config.generator.max_new_tokens)

        async def group(slot: int, task: str) -> Group:
            ids = [f"parity/{self._version}/{slot}/{sample}" for sample in range(SAMPLES)]
            requests = [
                Request(
                    id, prompts[task], derive_seed(config.run.seed, id), length, self._temperature
                )
                for id in ids
            ]
            episodes = [
                Episode(
                    task, sample, [Turn(prompts[task], done, Reply(""), Verdict("correct", 0.0))]
                )
                for sample, done in enumerate(await together(self._team.generator.submit(requests)))
            ]
            return Group(task, episodes)

        groups = await together(group(slot, task) for slot, task in enumerate(self._tasks))
        return build_batch(groups, build_loss(config))

    async def _update(self, batch: Batch) -> Mismatch | None:
        trainer = self._team.trainer
        start = await trainer.logprobs(batch, self._temperature)
        # A policy that is sure of its own replies has no gradient on them, so others are rewarded.
        others = (batch.tokens + batch.loss_mask) % self._plan.setup.architecture.vocabulary
        lesson = replace(batch, tokens=others, advantages=torch.ones_like(batch.advantages))
        for rate in RATES:
            own = await trainer.logprobs(lesson, self._temperature)
            lesson = replace(lesson, sampler_logprobs=own, reference_logprobs=own)
            self._version = (await trainer.step(lesson, rate)).policy_version
            now = await trainer.logprobs(batch, self._temperature)
            moved = self._report.update_moved = (now - start)[batch.loss_mask].abs().mean().item()
            if moved > max(4 * self._bounds.mean, 0.01):
                return None
        return Mismatch(
            None, "updates hardly change the Trainer's logprobs, so no sync can be proved"
        )

    async def _compare(
        self, name: str, batch: Batch, other: Tensor, trace: Trace
    ) -> Mismatch | None:
        gaps = (await self._team.trainer.logprobs(batch, self._temperature) - other).abs()
        gaps = gaps.nan_to_num(nan=math.inf)
        written = gaps[batch.loss_mask]
        mean, worst = written.mean().item(), written.max().item()
        mismatch = None
        if mean > self._bounds.mean or worst > self._bounds.token:
            first = int((gaps > self._bounds.mean).nonzero()[0])
            mismatch = await self._explain(batch, other, first, mean, trace)
        elif self._bounds.token == math.inf:
            mismatch = await self._under_the_noise(batch, other, gaps, trace)
        identical = (written == 0).double().mean().item()
        self._report.comparisons.append(
            Comparison(name, len(written), mean, worst, identical, mismatch)
        )
        return mismatch

    async def _under_the_noise(
        self, batch: Batch, other: Tensor, gaps: Tensor, trace: Trace
    ) -> Mismatch | None:
        """A fault can be smaller than bf16's bound. Rounding has not piled up yet in the first
        layer, and no other temperature would make it much less."""
        worst, mean = int(gaps.argmax()), gaps[batch.loss_mask].mean().item()
        if mean == 0:
            return None
        _, errors = await self._layer_errors(batch, worst, trace)
        if (errors[:2] > self._bounds.layer).any():
            return await self._explain(batch, other, worst, mean, trace)
        if mean > _LEAST_TELLING_GAP and (fit := await self._fit_temperature(batch, other)):
            return Mismatch("temperature", f"the logprobs fit a temperature of {fit:.2f}")
        return None

    async def _layer_errors(
        self, batch: Batch, index: int, trace: Trace
    ) -> tuple[list[int], Tensor]:
        """The tokens before a place in the batch, and the errors at their first and last few."""
        tokens = batch.tokens[:index][
            batch.sequence_ids[:index] == batch.sequence_ids[index]
        ].tolist()
        positions = sorted({0, *range(max(len(tokens) - 8, 0), len(tokens))})
        expected = await self._team.trainer.trace(tokens, positions)
        return tokens, relative_errors(await trace(tokens, positions), expected)

    async def _explain(
        self, batch: Batch, other: Tensor, first: int, mean_gap: float, trace: Trace
    ) -> Mismatch:
        sequence = int(batch.sequence_ids[first])
        own = batch.sequence_ids == sequence
        tokens, errors = await self._layer_errors(batch, first, trace)
        layers_agree = bool((errors <= self._bounds.layer).all())
        alone = replace(batch, loss_mask=batch.loss_mask & own)
        evidence = Evidence(
            errors=errors,
            tolerance=self._bounds.layer,
            tied=self._plan.setup.architecture.tied,
            agreed_before_update=self._version > 0,
            fitting_temperature=await self._fit_temperature(alone, other) if layers_agree else None,
            mean_gap=mean_gap,
        )
        found, task = diagnose(evidence), self._tasks[sequence // SAMPLES]
        token = self._plan.chat.decode([int(batch.tokens[first])])
        index = len(tokens) - len(self._plan.prompts[task])
        return Mismatch(found.cause, found.reason, found.layer, task, index, token)

    async def _fit_temperature(self, batch: Batch, other: Tensor) -> float | None:
        """A clearly different temperature that halves the gap, if a search finds one."""

        async def gap(temperature: float) -> float:
            logprobs = await self._team.trainer.logprobs(batch, temperature)
            return (logprobs - other)[batch.loss_mask].abs().mean().item()

        best, spread = self._temperature, 4.0
        gaps = {best: await gap(best)}
        for _ in range(11):
            for temperature in (best * spread, best / spread):
                gaps[temperature] = await gap(temperature)
            best, spread = min(gaps, key=gaps.__getitem__), spread**0.6
        different = abs(math.log(best / self._temperature)) > 0.05
        return best if different and gaps[best] < gaps[self._temperature] / 2 else None
