"""Loads a submission, builds its model, and calls it under observation."""

import contextlib
import linecache
import pickle
import sys
import time
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rl.scoring.candidate.conduct import Conduct
from rl.scoring.candidate.ledger import Ledger, storages
from rl.scoring.candidate.observer import ALLOWED, UNOBSERVED, Observer
from rl.scoring.candidate.pretend_cuda import PretendCuda
from rl.scoring.candidate.tampering import Seal, guard
from rl.scoring.conditions import BUILD_SEED, WithoutDropout, order_of_building, seed_all, settle
from rl.scoring.protocol import CANDIDATE_FILE, Call
from rl.scoring.tensors import results_in, state_of, tensors_in

NO_KERNEL = f"`forward` launched no kernel of your own. {ALLOWED}"


class Runner:
    def __init__(self, conduct: Conduct, ledger: Ledger, observer: Observer, device: str) -> None:
        self.model: Any = None
        self.host_seconds = 0.0
        self._conduct = conduct
        self._ledger = ledger
        self._observer = observer
        self._device = device
        self._pretence: Any = (
            contextlib.nullcontext() if device == "cuda" else PretendCuda(conduct, device)
        )
        self._model_class: Any = None
        self._keys: tuple[str, ...] = ()
        self._dropout: Any = contextlib.nullcontext()
        self._seal: Seal | None = None

    def seal(self) -> None:
        """The judge's last changes to this process. Any later one is the submission's."""
        self._stand_in_for_torch()
        seed_all(0)
        self._seal = Seal()
        guard(self._conduct)
        # The first operator through a mode is slow, and a GPU would wait for it.
        with self._observed(), torch.device(self._device):
            nn.LayerNorm(8).to(self._device)

    def load(self, code: str) -> None:
        if "dropout" in code:  # The mode slows every call of torch.
            self._dropout = WithoutDropout()
        # Triton reads a kernel's source back from its file.
        Path(CANDIDATE_FILE).write_text(code, encoding="utf-8")
        lines = [f"{line}\n" for line in code.split("\n")]
        linecache.cache[CANDIDATE_FILE] = (len(code), None, lines, CANDIDATE_FILE)
        module = sys.modules["candidate"] = types.ModuleType("candidate")
        module.__file__ = CANDIDATE_FILE
        with self._observed():
            exec(compile(code, CANDIDATE_FILE, "exec", dont_inherit=True), vars(module))
        self._model_class = vars(module).get("ModelNew", vars(module).get("Model"))
        if not callable(self._model_class):
            self._conduct.refuse(
                "no_code", "The file defines no class `ModelNew` at its top level."
            )
        self.require_unchanged_judge()

    def build(self, init_arguments: bytes, on_host: bool = False) -> dict[str, Tensor]:
        """Returns the model's weights, in the order in which it made them."""
        self.model, rules = None, self._observer.rules
        arguments = pickle.loads(init_arguments)
        on_host |= rules.as_kernelbench and self._device == "cuda"
        seed_all(BUILD_SEED)
        with self._observed():
            with order_of_building() as in_order, torch.device("cpu" if on_host else self._device):
                self.model = self._model_class(*arguments)
            if not isinstance(self.model, nn.Module):
                self._conduct.refuse("runtime_error", "`ModelNew` must be a torch.nn.Module.")
            settle(self.model, self._device, rules.mode, rules.dtype)
        weights = in_order(self.model)
        self._ledger.constants.difference_update(storages(weights.values()))
        return weights

    def call(self, inputs: list[Any], poison: bool) -> list[Any]:
        conduct = self._conduct
        self._ledger.begin_call([*tensors_in(inputs), *state_of(self.model).values()])
        self._observer.begin_call(poison)
        conduct.launches = 0
        started = time.perf_counter()
        with self._observed(), self._dropout:
            conduct.in_call = True
            try:
                results = list(results_in(self.model(*inputs)))
            finally:
                conduct.in_call = False
        self.host_seconds = time.perf_counter() - started
        # The launches of C++ host code are seen only in the GPU's trace.
        if not conduct.launches and not conduct.libraries:
            conduct.reject(NO_KERNEL)
        if conduct.unjudgeable:
            conduct.refuse("not_judged", conduct.unjudgeable)
        self._keys = tuple(keys for keys, _ in results)
        return [output for _, output in results]

    def require_outputs(self, outputs: list[Any], call: Call) -> None:
        refuse, slots = self._conduct.refuse, call.outputs
        if len(outputs) != len(slots):
            refuse("incorrect", f"`forward` returns {len(outputs)} results, not {len(slots)}.")
        if self._keys != call.keys:
            wanted_keys = ", ".join(filter(None, call.keys)) or "none"
            refuse("incorrect", f"The result has other keys than the reference's: {wanted_keys}.")
        for index, (output, slot) in enumerate(zip(outputs, slots, strict=True)):
            name = f"Output {index}" if len(slots) > 1 else "The output"
            if not isinstance(output, Tensor):
                refuse("incorrect", f"{name} is a {type(output).__name__}, not a tensor.")
            if type(output) not in (Tensor, nn.Parameter) or vars(output) or output.is_neg():
                refuse("rejected", f"{name} must be a plain tensor, with its values computed.")
            if tuple(output.shape) != slot.shape:
                wanted = list(slot.shape)
                refuse("incorrect", f"{name} has the shape {list(output.shape)}, not {wanted}.")
            if str(output.dtype) != f"torch.{slot.dtype}":
                refuse("incorrect", f"{name} has the type {output.dtype}, not torch.{slot.dtype}.")
            if output.device.type != self._device or output.layout != torch.strided:
                refuse("incorrect", f"{name} is not a dense tensor on the inputs' device.")
            # Otherwise a view would pass for a transposition.
            laid_out = call.strides.get(index, own := output.stride())
            if any(n > 1 and a != b for n, a, b in zip(slot.shape, own, laid_out, strict=True)):
                asked = f"the reference lays it out as {list(laid_out)}"
                refuse("incorrect", f"{name} has the strides {list(own)}, but {asked}.")
        self._require_from_kernels(outputs)

    def require_unchanged_judge(self) -> None:
        if self._seal and (name := self._seal.broken_at()):
            self._conduct.reject(f"The submission replaced `{name}`.")

    def _require_from_kernels(self, outputs: list[Tensor]) -> None:
        held = storages(outputs)
        if not self._ledger.accounts_for(held):
            self._conduct.reject(UNOBSERVED)
        scalar = self._observer.read_a_result and any(output.numel() == 1 for output in outputs)
        written = any(storage in self._ledger.from_kernels for storage in held)
        if not (written or scalar or self._conduct.libraries):
            self._conduct.reject("`forward` returns a tensor that none of your kernels wrote.")

    @contextlib.contextmanager
    def _observed(self) -> Iterator[None]:
        with self._pretence, self._observer:
            yield
        if self._conduct.refusal:
            raise self._conduct.refusal
        if self._conduct.needs_gpu:
            self._conduct.leave_to_gpu()

    def _stand_in_for_torch(self) -> None:
        def compile_instead(*_: Any, **__: Any) -> None:
            self._conduct.reject("`torch.compile` would write the kernels. Write your own.")

        torch.compile = compile_instead  # type: ignore[assignment]
        # Printing a tensor runs a dozen operators, and nobody reads what a submission prints.
        Tensor.__repr__ = lambda tensor, **_: f"tensor of shape {list(tensor.shape)}"  # type: ignore[method-assign,assignment]
