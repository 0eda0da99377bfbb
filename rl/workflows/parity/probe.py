"""The debugging run: sample, recompute, update, sync, and compare again."""

from dataclasses import replace
from itertools import cycle, islice

from rl.actors.group import ActorGroup
from rl.config.root import Config
from rl.controller.preflight import Plan
from rl.loss.batching import lay_out
from rl.runtime.mesh import together
from rl.seeds import derive_seed
from rl.sync.calls import SyncError
from rl.types import Batch, Request
from rl.workflows.parity.actors import Subject
from rl.workflows.parity.comparer import Comparer, isolation_of
from rl.workflows.parity.report import Comparison, Mismatch, ParityReport

PROMPTS, SAMPLES, NEW_TOKENS = 4, 2, 48
# The update grows through these until a sync that did nothing could not pass.
RATES = (1e-4, 4e-4, 2e-3, 1e-2, 5e-2)


class ParityProbe:
    """Needs an actor group of `PROBED_ACTORS`."""

    def __init__(self, config: Config, plan: Plan, roles: ActorGroup) -> None:
        self._config, self._plan, self._roles = config, plan, roles
        self._temperature = config.generator.temperature
        tasks = islice(cycle(plan.tasks), PROMPTS)
        self._tasks = [task for task in tasks for _ in range(SAMPLES)]
        self._report = ParityReport()
        self._version = 0
        self._trainer = Subject(
            "Trainer", "trainer", roles.trainer.mesh, range(roles.trainer.mesh.size)
        )
        mesh, tp = roles.generator.mesh, config.generator.tp
        self._replicas = [
            Subject(
                "Generator" if mesh.size == tp else f"Generator replica {first // tp}",
                "generator",
                mesh,
                range(first, first + tp),
            )
            for first in range(0, mesh.size, tp)
        ]
        self._comparers = [self._comparer(replica) for replica in self._replicas]

    async def run(self) -> ParityReport:
        try:
            self._report.mismatch = await self._first_mismatch()
        except SyncError as error:
            if "tied" in str(error):
                self._report.mismatch = Mismatch("tied embeddings", str(error))
            else:
                remedy = "Choose another sync.transport, or after a timeout raise sync.deadline"
                self._report.mismatch = Mismatch(None, str(error), remedy=remedy)
        return self._report

    async def _first_mismatch(self) -> Mismatch | None:
        roles = self._roles
        self._report.transport = (await roles.sync.publish(0)).transport
        batches = await self._sample(NEW_TOKENS)
        found = (
            await self._compare_replicas(batches)
            or await self._compare_reference(batches[0])
            or await self._move_logprobs(batches[0])
            or await self._sync_and_compare()
        )
        if found or not self._comparers[0].bounds.noisy:
            return found
        await self._move_layers(batches[0])
        return await self._sync_and_compare(layers_only=True)

    async def _sync_and_compare(self, layers_only: bool = False) -> Mismatch | None:
        await self._sample(1)  # Leaves a prefix cache for the sync to drop.
        await self._roles.sync.publish(self._version)
        return await self._compare_replicas(await self._sample(NEW_TOKENS), layers_only)

    async def _sample(self, length: int) -> list[Batch]:
        """One batch from each replica."""
        config, plan = self._config, self._plan
        prompts = {id: list(plan.chat.encode(plan.tasks[id].prompt())) for id in self._tasks}
        length = min(length, config.generator.max_new_tokens)
        ids = [f"parity/{self._version}/{length}/{slot}" for slot in range(len(self._tasks))]
        requests = [
            Request(id, prompts[task], derive_seed(config.run.seed, id), length, self._temperature)
            for id, task in zip(ids, self._tasks, strict=True)
        ]

        async def sample(replica: Subject) -> Batch:
            finished = await replica.call("advance", requests, [])
            while len(finished) < len(requests):
                finished += await replica.call("advance", [], [])
            done = {completion.id: completion for completion in finished}
            return lay_out(
                (each.prompt, done[each.id].tokens, done[each.id].logprobs, 1.0)
                for each in requests
            )

        return await together(map(sample, self._replicas))

    async def _compare_replicas(
        self, batches: list[Batch], layers_only: bool = False
    ) -> Mismatch | None:
        found = [
            self._record(await comparer.compare(batch, batch.sampler_logprobs, layers_only))
            for comparer, batch in zip(self._comparers, batches, strict=True)
        ]
        return next(filter(None, found), None)

    async def _compare_reference(self, batch: Batch) -> Mismatch | None:
        reference = self._roles.reference
        logprobs = (await reference.annotate(batch)).reference_logprobs
        if reference.mesh is None or logprobs is None:
            return None
        subject = Subject("ReferenceModel", "reference", reference.mesh, range(reference.mesh.size))
        return self._record(await self._comparer(subject).compare(batch, logprobs))

    def _record(self, comparison: Comparison) -> Mismatch | None:
        self._report.comparisons.append(comparison)
        return comparison.mismatch

    def _comparer(self, subject: Subject) -> Comparer:
        return Comparer(self._config, self._plan, self._trainer, subject, self._tasks)

    async def _move_logprobs(self, batch: Batch) -> Mismatch | None:
        trainer, temperature = self._roles.trainer, self._temperature
        least = (0.4 if self._comparers[0].bounds.noisy else 0.1) / max(temperature, 1)
        goal = max(least, 8 * max(each.mean for each in self._report.comparisons))
        start = await trainer.logprobs(batch, temperature)
        for rate in RATES:
            await self._update(batch, rate)
            now = await trainer.logprobs(batch, temperature)
            moved = self._report.update_moved = (now - start)[batch.loss_mask].abs().mean().item()
            if moved > goal:
                return None
        return Mismatch(
            None,
            "updates hardly change the Trainer's logprobs, so no sync can be proved",
            remedy="Check again with generator.temperature = 1, and with trainer.max_grad_norm "
            "and trainer.lora_alpha at their defaults",
        )

    async def _move_layers(self, batch: Batch) -> None:
        """All layers together move the logprobs while each has moved by less than rounding."""
        job = isolation_of(self._plan, batch)
        start, tolerances = await self._comparers[0].expect(job)
        for rate in RATES[2:]:
            await self._update(batch, rate)
            moved = (await self._trainer.call("isolate", job)).errors(start)
            # What LoRA leaves alone does not move at all.
            if ((moved > 3 * tolerances) | (moved == 0)).all():
                return

    async def _update(self, batch: Batch, rate: float) -> None:
        trainer = self._roles.trainer
        # A policy that is sure of its own replies has no gradient on them, so others are rewarded.
        others = (batch.tokens + batch.loss_mask) % self._plan.setup.architecture.vocabulary
        lesson = replace(batch, tokens=others)
        own = await trainer.logprobs(lesson, self._temperature)
        lesson = replace(lesson, sampler_logprobs=own, reference_logprobs=own)
        self._version = (await trainer.step(lesson, rate)).policy_version
