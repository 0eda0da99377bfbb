"""Holds one copy of the model against the Trainer's, and gathers the evidence of a mismatch."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from rl.config.root import Config
from rl.controller.preflight import Plan
from rl.models.layer_isolation import Isolated, Isolation
from rl.types import Batch
from rl.workflows.parity.actors import Subject
from rl.workflows.parity.bounds import NOISE_MARGIN, bounds_of, chance_in_mean
from rl.workflows.parity.diagnosis import Diagnosis, Evidence, diagnose
from rl.workflows.parity.report import Comparison, Mismatch

# Logprobs are not taken by the same kernel in an isolated engine, even in bitwise mode.
_LEAST_OUTPUT_ERROR = 1e-4
_ISOLATED_TOKENS = (128, 2048)


def isolation_of(plan: Plan, batch: Batch) -> Isolation:
    """As long as the longest sequence, since some faults of RoPE show only at a distance."""
    longest, (least, most) = int(batch.sequence_ids.bincount().max()), _ISOLATED_TOKENS
    length = min(max(longest, least), most, plan.setup.context_length - 1)
    return Isolation.of(batch.tokens[:length].tolist(), plan.setup.architecture.width)


class Comparer:
    """`tasks` has the task of each sequence. Any comparison but the first follows an update."""

    def __init__(
        self, config: Config, plan: Plan, trainer: Subject, subject: Subject, tasks: list[str]
    ) -> None:
        self._plan, self._trainer, self._subject, self._tasks = plan, trainer, subject, tasks
        self.bounds = bounds_of(config, plan.setup)
        self._temperature = config.generator.temperature
        self._updated = False

    async def compare(self, batch: Batch, found: Tensor, layers_only: bool = False) -> Comparison:
        """`layers_only` is for weights that are too far from a trained model's to bound a gap."""
        updated, self._updated = self._updated, True
        bounds = replace(self.bounds, mean=math.inf) if layers_only else self.bounds
        expected = await self._trainer.call("logprobs", batch, self._temperature)
        gaps = (expected - found).abs().nan_to_num(nan=math.inf)
        written = gaps[batch.loss_mask]
        mean, worst = written.mean().item(), written.max().item()
        when = ", after a larger update" if layers_only else ", after a sync" if updated else ""
        name = f"{self._subject.name} and Trainer{when}"
        identical = (written == 0).double().mean().item()
        result = Comparison(name, len(written), mean, worst, identical, bound=bounds.mean)
        if not bounds.noisy and mean <= bounds.mean and worst <= bounds.token:
            return result

        job = isolation_of(self._plan, batch)
        isolated, errors, tolerances = await self._isolate(job)
        differs = errors > tolerances
        prefill_gap = None if layers_only else await self._prefill_gap(batch, expected)
        bound = suspicious = bounds.mean
        if bounds.noisy and prefill_gap is not None:
            # If every layer agrees by itself, the gap of a prefill is rounding that has piled up.
            chance = chance_in_mean(len(written), self._temperature)
            bound = min(bound, NOISE_MARGIN * prefill_gap + chance)
            suspicious = min(bound, prefill_gap + chance)
        share = (errors / tolerances).nan_to_num(nan=0.0).max().item()
        result = replace(result, bound=bound, prefill_gap=prefill_gap, layer_error_share=share)
        fit = None
        if mean > suspicious and not updated:
            fit = await self._fit_temperature(batch, found, min(mean / 2, max(bound, mean / 10)))
        if mean <= bound and worst <= bounds.token and fit is None and not differs.any():
            return result

        _, unrotated, allowed = await self._isolate(replace(job, rotate=False))
        first_tokens = batch.loss_mask & ~batch.loss_mask.roll(1)
        evidence = Evidence(
            errors=errors,
            differs=differs,
            differs_unrotated=unrotated > allowed,
            coarsest_rounding=bounds.coarsest_rounding,
            tie_is_broken=self._plan.setup.architecture.tied and isolated.untied,
            agreed_before_update=updated,
            fitting_temperature=fit,
            prefill_agrees=prefill_gap is not None
            and NOISE_MARGIN * prefill_gap < mean
            and gaps[first_tokens].mean().item() <= bound,
        )
        first = int((gaps > bound).nonzero()[0] if worst > bound else gaps.argmax())
        return replace(result, mismatch=self._mismatch(diagnose(evidence), batch, first))

    async def _isolate(self, job: Isolation) -> tuple[Isolated, Tensor, Tensor]:
        """The subject's outputs, and each layer's error and tolerance."""
        found = await self._subject.call("isolate", job)
        expected, tolerances = await self.expect(job)
        return found, found.errors(expected), tolerances

    async def expect(self, job: Isolation) -> tuple[Isolated, Tensor]:
        """The Trainer's outputs, and each layer's tolerance."""
        expected = await self._trainer.call("isolate", job)
        tolerances = torch.full((len(expected.layers) + 1,), self.bounds.layer)
        tolerances[-1].clamp_(min=_LEAST_OUTPUT_ERROR)
        if self.bounds.noisy:
            shift = min(self._plan.setup.context_length - len(job.tokens), len(job.tokens))
            twin = await self._trainer.call("isolate", job.rounded_otherwise(shift))
            tolerances = tolerances.maximum(NOISE_MARGIN * twin.errors(expected))
        return expected, tolerances

    async def _prefill_gap(self, batch: Batch, expected: Tensor) -> float | None:
        if self._subject.role != "generator":
            return None
        replies = []
        for own in (batch.sequence_ids == index for index in range(len(self._tasks))):
            tokens, count = batch.tokens[own].tolist(), int(batch.loss_mask[own].sum())
            replies.append(await self._subject.call("prefill", tokens, count, self._temperature))
        gaps = (torch.cat(replies) - expected[batch.loss_mask]).abs()
        return gaps.nan_to_num(nan=math.inf).mean().item()

    async def _fit_temperature(self, batch: Batch, found: Tensor, goal: float) -> float | None:
        """A clearly different temperature with a mean gap below `goal`, if a search finds one."""

        async def gap(temperature: float) -> float:
            logprobs = await self._trainer.call("logprobs", batch, temperature)
            return (logprobs - found)[batch.loss_mask].abs().mean().item()

        best, spread = self._temperature, 4.0
        gaps = {best: await gap(best)}
        for _ in range(11):
            for temperature in (best * spread, best / spread):
                gaps[temperature] = await gap(temperature)
            best, spread = min(gaps, key=gaps.__getitem__), spread**0.6
        different = abs(math.log(best / self._temperature)) > 0.05
        return best if different and gaps[best] < goal else None

    def _mismatch(self, found: Diagnosis, batch: Batch, first: int) -> Mismatch:
        sequence = int(batch.sequence_ids[first])
        index = int((batch.loss_mask & (batch.sequence_ids == sequence))[:first].sum())
        task, token = self._tasks[sequence], self._plan.chat.decode([int(batch.tokens[first])])
        where = self._subject.name
        return Mismatch(found.cause, found.reason, found.layer, task, index, token, where)
