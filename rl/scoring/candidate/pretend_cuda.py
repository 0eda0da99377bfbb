"""Lets code that is written for a GPU run without one, on CPU tensors or on empty ones."""

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rl.scoring.candidate.conduct import Conduct
from rl.scoring.candidate.observer import FEW_NUMBERS
from rl.scoring.protocol import Device

OTHER_STREAM = "Work on another CUDA stream escapes the clock. Launch on the current stream."
ON_THE_HOST = "`forward` takes a tensor's values off the GPU. Compute in your kernels."
_GPU = torch.device("cuda", 0)
_ANSWERS: dict[Any, Any] = {
    Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    Tensor.is_meta.__get__: False,  # type: ignore[attr-defined]
    Tensor.device.__get__: _GPU,
    Tensor.get_device: 0,
}
_TO_THE_HOST = (Tensor.cpu, Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__)


class PretendCuda(TorchFunctionMode):
    def __init__(self, conduct: Conduct, actual: str) -> None:
        super().__init__()
        self._conduct = conduct
        self._actual = torch.device(actual)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _ANSWERS:
            return _ANSWERS[function]
        kwargs = dict(kwargs or {})
        if function is Tensor.cuda:
            return args[0].to(self._actual)
        to_host = function is Tensor.to and any(map(_is_cpu, [*args[1:], kwargs.get("device")]))
        if to_host or function in _TO_THE_HOST:
            if self._conduct.in_call and args[0].numel() > FEW_NUMBERS:
                self._conduct.reject(ON_THE_HOST)
            if args[0].is_meta:
                self._conduct.leave_to_gpu()
        if function is Tensor.to:
            args = [self._actual if _is_gpu(argument) else argument for argument in args]
        if _is_gpu(kwargs.get("device")):
            kwargs["device"] = self._actual
        return function(*args, **kwargs)


def pretend_to_have(device: Device, conduct: Conduct) -> None:
    """Answer `torch.cuda`'s questions as that GPU would."""
    properties = SimpleNamespace(
        name=device.name,
        major=device.capability[0],
        minor=device.capability[1],
        multi_processor_count=device.multiprocessors,
        total_memory=device.memory,
        L2_cache_size=device.l2_bytes,
        shared_memory_per_block_optin=device.shared_memory,
        max_threads_per_multi_processor=2048,
        warp_size=32,
    )
    stream = SimpleNamespace(cuda_stream=0, synchronize=lambda: None)
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "set_device": None,
        "synchronize": None,
        "get_device_name": device.name,
        "get_device_capability": device.capability,
        "get_device_properties": properties,
        "current_stream": stream,
        "default_stream": stream,
        "is_current_stream_capturing": False,
        "empty_cache": None,
        "stream": contextlib.nullcontext(),
        "device": contextlib.nullcontext(),
        "device_of": contextlib.nullcontext(),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.Event = _Event  # type: ignore[misc,assignment]
    for name in ("Stream", "ExternalStream"):
        setattr(torch.cuda, name, lambda *_, **__: conduct.reject(OTHER_STREAM))


class _Event:
    """Of a GPU that has always finished."""

    def __init__(self, *_: Any, **__: Any) -> None: ...

    def record(self, stream: Any = None) -> None: ...

    def wait(self, stream: Any = None) -> None: ...

    def synchronize(self) -> None: ...

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: "_Event") -> float:
        return 1.0


def _is_gpu(value: Any) -> bool:
    if isinstance(value, str | torch.device):
        return str(value).startswith("cuda")
    return type(value) is int


def _is_cpu(value: Any) -> bool:
    return isinstance(value, str | torch.device) and str(value) == "cpu"
