"""One rank of the Trainer."""

import math
from dataclasses import replace
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors import SafetensorError
from torch import Tensor

from rl.config.root import Config
from rl.errors import RunError
from rl.loss.likelihood import Likelihood
from rl.loss.policy_loss import PolicyLoss, PolicyTokens
from rl.models.setup import ModelSetup
from rl.models.storage import save_model
from rl.models.weights import Weights
from rl.training.checkpoint import TrainerState
from rl.training.logprob_gap import enforce_gap, measure_gap
from rl.training.lora import LoraModel
from rl.training.objective import build_loss
from rl.training.operations import Operations
from rl.training.optimiser import Optimiser
from rl.training.sharded_model import ShardedModel
from rl.types import WHOLE, Batch, StepStats, Truncation


class Trainer:
    """Every method is collective, and every rank is given the whole batch."""

    def __init__(self, config: Config, setup: ModelSetup, operations: Operations) -> None:
        self._config = config
        self._loss = build_loss(config)
        self.model = (
            LoraModel(setup, config.trainer, operations, config.run.seed)
            if config.trainer.lora_rank
            else ShardedModel(setup, config.trainer, operations, trainable=True)
        )
        self.model.module.recompute_blocks = config.trainer.activation_checkpointing
        self.optimiser = Optimiser(self.model.learnt(), config.trainer)
        self.state = TrainerState(self.model, self.optimiser, config.run.call_timeout)
        self.policy_version = 0

    def step(self, batch: Batch, rate: float) -> StepStats:
        """Learn from a batch at a learning rate. The metrics are those of the weights that
        sampled it, but for `loss/clip_share`, which is the last update's. An update whose loss or
        gradient is not finite is skipped, and so are the batch's later ones."""
        settings = self._config.trainer
        if not batch.loss_mask.any():
            self.policy_version += 1
            return StepStats(self.policy_version, {})
        metrics, logprobs = self.accumulate_gradients(batch)
        gap = measure_gap(batch.sampler_logprobs[batch.loss_mask], logprobs[batch.loss_mask])
        if logprobs.isfinite().all():  # Otherwise neither is the loss, and that is the cause.
            enforce_gap(gap, self._config, self.model.setup.device)
        norm, left = self._update(metrics["loss/total"], rate), settings.updates_per_batch
        metrics |= gap | {"grad_norm": norm, "learning_rate": rate}
        while math.isfinite(norm) and (left := left - 1):
            later, _ = self.accumulate_gradients(replace(batch, old_logprobs=logprobs))
            metrics["loss/clip_share"] = later["loss/clip_share"]
            norm = self._update(later["loss/total"], rate)
        metrics["skipped_updates"] = left
        if self.model.device.type == "cuda":
            metrics["memory/trainer_peak_gib"] = torch.cuda.max_memory_allocated() / 2**30
        self.policy_version += 1
        return StepStats(self.policy_version, metrics)

    def imitate(self, batch: Batch, rate: float) -> dict[str, float]:
        """One supervised update towards the batch's replies."""
        metrics, _ = self._accumulate(batch, Likelihood(), temperature=1.0)
        norm = self._update(metrics["loss/total"], rate)
        if not math.isfinite(norm):
            raise RunError("the loss or gradient is not finite. Lower sft.learning_rate.")
        return {"loss/total": metrics["loss/total"], "grad_norm": norm}

    def accumulate_gradients(self, batch: Batch) -> tuple[dict[str, float], Tensor]:
        """Give the parameters the whole batch's gradient. Returns the loss and the logprobs."""
        sampling = self._config.generator
        return self._accumulate(batch, self._loss, sampling.temperature, sampling.truncation)

    def _accumulate(
        self, batch: Batch, loss: PolicyLoss, temperature: float, truncation: Truncation = WHOLE
    ) -> tuple[dict[str, float], Tensor]:
        model, device = self.model, self.model.device
        lengths = torch.bincount(
            batch.sequence_ids[batch.loss_mask], minlength=len(batch.advantages)
        )
        denominators = loss.denominators(lengths.float())[batch.sequence_ids].to(device)
        advantages = batch.advantages[batch.sequence_ids].to(device)
        sampler, old, reference = (
            None if values is None else values.to(device)
            for values in (batch.sampler_logprobs, batch.old_logprobs, batch.reference_logprobs)
        )
        assert sampler is not None
        sequence_ids = batch.sequence_ids.to(device)
        sums, found = torch.zeros(4, device=device), torch.zeros_like(sampler)
        for rows in model.microbatches(batch):
            index = rows.target_index
            logprobs = model.module(rows, temperature, truncation)
            share = loss(
                PolicyTokens(
                    logprobs=logprobs,
                    old_logprobs=logprobs.detach() if old is None else old[index],
                    sampler_logprobs=sampler[index],
                    reference_logprobs=None if reference is None else reference[index],
                    advantages=advantages[index],
                    denominators=denominators[index],
                    sequence_ids=sequence_ids[index],
                )
            )
            share.total.backward()
            found[index] = logprobs.detach()
            sums += torch.stack(
                [share.total, share.policy, share.kl, share.clipped_tokens]
            ).detach()
        model.finish_gradients()
        total, policy, kl, clipped = model.sum_over_shares(sums).tolist()
        metrics = {
            "loss/total": total,
            "loss/policy": policy,
            "loss/kl": kl,
            "loss/clip_share": clipped / max(int(lengths.sum()), 1),
        }
        return metrics, model.sum_over_shares(found).cpu()

    def weights(self) -> Weights:
        return self.model.weights()

    def save_model(self, target: Path, unrounded: bool = False) -> None:
        """In the precision that the Generator sampled with, or `unrounded` to train on from.

        A weight that starts on a bf16 value does not move for the model until its updates add up
        to half a step of bf16. Unrounded ones lie anywhere between, so some move at once.
        """
        setup, weights = self.model.setup, self.model.whole_weights()
        dtype = torch.float32 if unrounded else setup.dtype
        try:
            if dist.get_rank() == 0:
                source, thinking = setup.architecture.folder, self._config.model.thinking
                save_model(source, target, weights, dtype, thinking=thinking)
        except (OSError, SafetensorError) as error:
            raise RunError(f"{target} cannot be written: {error}.") from None
        for _ in weights:  # The other ranks take part in each gather.
            pass

    def save_checkpoint(self, folder: Path) -> None:
        self.state.save(folder).result()

    def load_checkpoint(self, folder: Path, policy_version: int) -> None:
        self.state.load(folder)
        self.policy_version = policy_version

    def _update(self, loss: float, rate: float) -> float:
        """Returns the gradient's norm, which is not finite if the update was skipped."""
        norm = self.optimiser.gradient_norm()
        norm = norm if math.isfinite(loss) else math.nan
        if math.isfinite(norm):
            self.optimiser.step(rate, norm)
        self.optimiser.forget_gradients()
        return norm
