"""A candidate process's life: get ready, serve one submission's requests, and be killed."""

import contextlib
import os
import pickle
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from triton.backends.nvidia.driver import CudaDriver

from rl.sandbox import confine
from rl.sandbox.channel import Channel
from rl.scoring.arena import Arena, HostArena, tensor_at
from rl.scoring.candidate.conduct import Conduct, NeedsGpu
from rl.scoring.candidate.cuda_cpp import CudaWatch, Setting
from rl.scoring.candidate.explain import GPU_MEMORY_SHARE, explain
from rl.scoring.candidate.interpreter import Interpreter
from rl.scoring.candidate.laps import account_for, kernel_times
from rl.scoring.candidate.ledger import Ledger, storages
from rl.scoring.candidate.observer import Observer, spoil
from rl.scoring.candidate.pretend_cuda import pretend_to_have
from rl.scoring.candidate.runner import Runner
from rl.scoring.candidate.triton_driver import TritonWatch
from rl.scoring.candidate.weights import pair_weights
from rl.scoring.conditions import set_matmul_precision
from rl.scoring.gpu.shared_memory import GpuArena
from rl.scoring.gpu.stopwatch import Label, Stopwatch, watch_memory
from rl.scoring.outcome import Refusal
from rl.scoring.protocol import (
    Build,
    Call,
    Device,
    Load,
    MapArena,
    Precompile,
    Rules,
    RunCalls,
    Slot,
)
from rl.scoring.tensors import restore, state_of, tensors_in, write

# Taken from the driver while the process waits, and filled with poison.
_POOL_BYTES = 256 << 20
# A round's first call takes so much longer on the host, as the process has just been frozen.
_THAW_SECONDS = 1.5e-3


class CandidateProcess:
    """Made in the fork server. Each of its three roles runs in a child of its own."""

    def __init__(self, memory_bytes: int, on_gpu: bool) -> None:
        # Making one runs a C compiler, but does not start CUDA.
        self._driver = CudaDriver() if on_gpu else None
        self._memory_bytes = memory_bytes
        self._interpreter = Interpreter()
        operators = torch._C._dispatch_get_all_op_names()
        self._namespaces = frozenset(name.partition("::")[0] for name in operators)
        self._stopwatch: Stopwatch | None = None
        self._arena: Arena | None = None
        self._places: dict[str, tuple[str, Tensor]] = {}
        """For each of the reference's weights, the submission's name and tensor."""

    def precompile(self, channel: Channel) -> None:
        os.nice(10)  # Compilers fill every core, and must not hold up a kernel that is timed.
        confine.confine(Path.cwd(), with_gpu=False)
        request: Precompile = self._ready(channel)
        self._prepare(channel, request.device, "precompile")
        self._admit(request.rules)
        self._answer(request.code, lambda: self._precompile(request))
        channel.receive()

    def run_on_cpu(self, channel: Channel) -> None:
        confine.confine(Path.cwd(), with_gpu=False)
        self._serve(channel, Device(), "cpu")

    def run_on_gpu(self, channel: Channel) -> None:
        confine.confine(Path.cwd(), with_gpu=True)
        self._stopwatch = stopwatch = Stopwatch()
        torch.cuda.set_per_process_memory_fraction(GPU_MEMORY_SHARE)
        stopwatch.trace.start()
        # Loads the judge's own kernels, which would otherwise happen while others wait.
        stopwatch.begin_lap(0.0)
        spoil(torch.empty(_POOL_BYTES // 4, device="cuda"))
        for dtype in (torch.float16, torch.bfloat16):
            spoil(torch.empty(1024, dtype=dtype, device="cuda"))
        stopwatch.laps()
        self._serve(channel, stopwatch.device, "gpu")

    def _ready(self, channel: Channel) -> Any:
        torch.set_grad_enabled(False)
        warnings.simplefilter("ignore")
        channel.send_bytes(b"")
        request: Load | Precompile = channel.receive()
        confine.limit_memory(self._memory_bytes + request.rules.host_bytes)
        return request

    def _prepare(self, channel: Channel, device: Device, setting: Setting) -> None:
        self._conduct = conduct = Conduct(channel)
        self._ledger = ledger = Ledger(audited=setting == "cpu")
        self._observer = observer = Observer(
            conduct, ledger, lambda: self._labelled(Label.PYTORCH), self._namespaces
        )
        tensors_on = {"precompile": "meta", "cpu": "cpu", "gpu": "cuda"}[setting]
        self._runner = Runner(conduct, ledger, observer, tensors_on)
        CudaWatch(conduct, observer, device, setting).install()
        triton = TritonWatch(conduct, observer)
        if self._stopwatch:
            triton.run(self._driver, self._stopwatch)
        else:
            pretend_to_have(device, conduct)
            if setting == "cpu":
                triton.interpret(self._interpreter)
            else:
                triton.precompile(device, build_launchers=self._driver is not None)
        self._runner.seal()

    def _admit(self, rules: Rules) -> None:
        self._observer.rules = rules
        set_matmul_precision(rules)
        confine.silence_output()
        self._conduct.tell(event="started")

    def _serve(self, channel: Channel, device: Device, setting: Setting) -> None:
        self._prepare(channel, device, setting)
        load: Load = self._ready(channel)
        self._admit(load.rules)
        request: Any = load
        while True:
            self._answer(load.code, lambda request=request: self._handle(request, channel))  # type: ignore[misc]
            request = channel.receive()

    def _answer(self, code: str, work: Callable[[], dict[str, Any]]) -> None:
        try:
            result = work()
        except BaseException as error:
            self._conduct.in_call = False
            status, message = explain(error, code, self._conduct)
            out_of_memory = isinstance(error, torch.OutOfMemoryError)
            self._conduct.tell(status=status, message=message[:4000], out_of_memory=out_of_memory)
        else:
            self._conduct.tell(result=result)

    def _precompile(self, request: Precompile) -> dict[str, Any]:
        def blank(slot: Slot) -> Tensor:
            dtype = getattr(torch, slot.dtype)
            memory = torch.empty(slot.length, dtype=dtype, device="meta")
            return memory.as_strided(slot.shape, slot.strides, slot.start)

        def rehearse(on_host: bool) -> None:
            for sketch in request.sketches:
                weights = self._runner.build(sketch.init_arguments, on_host)
                self._observer.finishing.allowance = sketch.allowance
                self._observer.finishing.begin_call([*weights.values()] if sketch.has_state else [])
                self._runner.call(tree_map_only(Slot, blank, pickle.loads(sketch.inputs)), False)

        try:
            self._runner.load(request.code)
            rehearse(on_host=False)
            self._runner.require_unchanged_judge()
        except (Exception, NeedsGpu) as error:
            # Other errors may come of having no data, and are left for the GPU to confirm.
            status, _ = explain(error, request.code, self._conduct)
            certain = status != "runtime_error" or isinstance(error, NameError | ImportError)
            if certain and not self._conduct.needs_gpu:
                raise
            if self._conduct.needs_gpu and self._runner.model is None:
                # Its constructor reads values. They may be a kernel's, so this decides nothing.
                self._conduct.needs_gpu = False
                with contextlib.suppress(Exception, NeedsGpu, Refusal):
                    rehearse(on_host=True)
            return {"complete": bool(self._conduct.libraries)}
        except Refusal:
            if not self._conduct.needs_gpu:
                raise
            return {"complete": False}
        return {"complete": True}

    def _handle(self, request: Any, channel: Channel) -> dict[str, Any]:
        match request:
            case Load():
                self._runner.load(request.code)
            case MapArena():
                if self._arena:
                    self._arena.close()
                kind = GpuArena if self._stopwatch else HostArena
                self._arena = kind(channel.descriptors.pop(), request.nbytes)
            case Build():
                return self._build(request)
            case RunCalls():
                return self._run(request)
        return {}

    def _build(self, request: Build) -> dict[str, Any]:
        doubtful: list[str] = []
        if request.init_arguments is not None:
            state = self._runner.build(request.init_arguments)
            names, doubtful = pair_weights(request.weights, state)
            self._places = {theirs: (own, state[own]) for theirs, own in names.items()}
        self._observer.finishing.allowance = request.allowance
        with torch.inference_mode():
            for weight in request.weights:
                if weight.name in self._places:
                    # Through `data`, so that no version counter tells a cache of the change.
                    target = self._places[weight.name][1].data
                    write(target, self._tensor(weight.slot).reshape(target.shape))
        self._ledger.handed.update(storages(tensor for _, tensor in self._places.values()))
        if self._stopwatch:
            self._stopwatch.laps()
        missing = [weight.name for weight in request.weights if weight.name not in self._places]
        return {"missing": missing[:100], "doubtful": doubtful[:100]}

    def _run(self, request: RunCalls) -> dict[str, Any]:
        self._interpreter.begin_round(request.extent)
        try:
            called = [
                self._call(call, request.head_start + _THAW_SECONDS * (index == 0))
                for index, call in enumerate(request.calls)
            ]
        except BaseException:
            if not self._interpreter.gave_up or self._conduct.refusal:
                raise
        if self._interpreter.gave_up:
            return {"too_long": True}
        self._runner.require_unchanged_judge()
        accounts, kernels = [(0.0, 1.0)] * len(called), []
        if self._stopwatch:
            laps = self._stopwatch.laps()
            if len(laps) != len(called):
                self._conduct.reject("The submission disturbed the trace of the GPU's work.")
            accounts = [account_for(lap, self._observer.rules, self._conduct) for lap in laps]
            kernels = kernel_times(laps, self._stopwatch.spilled_bytes)
        return {
            "kernels": kernels,
            "calls": [
                [seconds, 0.0 if by_library else own_share, on_host, peak / 2**20]
                for (seconds, own_share), (on_host, by_library, peak) in zip(
                    accounts, called, strict=True
                )
            ],
        }

    def _call(self, call: Call, head_start: float) -> tuple[float, bool, int]:
        """Its seconds on the host, whether it is known to return a library call's result, and the
        most bytes that it held on the GPU."""
        inputs = tree_map_only(Slot, self._tensor, call.inputs)
        places = [self._tensor(slot) for slot in call.outputs]
        self._ledger.handed.update(storages(tensors_in(inputs)))
        state = [
            (*self._places[name], at) for name, at in call.state.items() if name in self._places
        ]
        if state:
            with self._labelled(Label.JUDGE), torch.inference_mode():
                restore(self._runner.model, [(n, home, self._tensor(at)) for n, home, at in state])
        self._observer.finishing.begin_call([home for _, home, _ in state])
        peak: Callable[[], int] = int
        if self._stopwatch:
            peak = watch_memory()
            self._stopwatch.begin_lap(head_start)
        outputs = self._runner.call(inputs, call.poison)
        if self._stopwatch:
            torch.cuda.synchronize()
        peak_bytes = peak()
        self._runner.require_outputs(outputs, call)
        with self._labelled(Label.JUDGE), torch.inference_mode():
            by_library = self._observer.library.gave(outputs)
            for output, place in zip(outputs, places, strict=True):
                place.copy_(output)
            now = state_of(self._runner.model) if state else {}
            for name, home, slot in state:
                left = now.get(name, home)
                if left.numel() == home.numel():
                    self._tensor(slot).copy_(left.reshape(slot.shape))
            # So that no later call finds an answer in memory that it is given again.
            for output, storage in zip(outputs, storages(outputs), strict=True):
                if storage not in self._ledger.handed and 0 not in output.stride():
                    spoil(output)
        if self._stopwatch:
            torch.cuda.synchronize()
        self._conduct.tell(event="called")
        return self._runner.host_seconds, by_library, peak_bytes

    def _tensor(self, slot: Slot) -> Tensor:
        assert self._arena
        return tensor_at(self._arena, slot)

    def _labelled(self, label: Label) -> contextlib.AbstractContextManager[None]:
        if self._stopwatch:
            return self._stopwatch.trace.labelled(label)
        return contextlib.nullcontext()
