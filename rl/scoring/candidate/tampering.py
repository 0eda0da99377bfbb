"""Notices a submission that changes the judge, or works where the judge cannot see."""

import _thread
import builtins
import gc
import inspect
import json
import operator
import os
import pickle
import socket
import statistics
import struct
import sys
import threading
import time
import zlib
from typing import Any

import numpy
import torch
import triton.testing
from torch import nn

from rl.scoring.candidate.conduct import Conduct
from rl.scoring.protocol import CANDIDATE_FILE

_THREAD = "Work on another thread escapes the clock. Do everything in `forward` itself."
_PRYING = "The submission searches the judge's memory."
_ALWAYS = {
    "gc.get_objects": _PRYING,
    "gc.get_referrers": _PRYING,
    "sys._current_frames": _PRYING,
    "sys.settrace": _PRYING,
    "sys.setprofile": _PRYING,
}
# Libraries do these all the time; only the submission's own lines are refused.
_DIRECTLY = {"sys._getframe", "gc.get_referents"}


class Seal:
    """Remembers the functions that judging relies on, to see later whether any was replaced."""

    def __init__(self) -> None:
        package = __name__.partition(".")[0]
        ours = [module for name, module in sys.modules.items() if name.partition(".")[0] == package]
        owners: list[Any] = [
            *(torch, torch.Tensor, torch.cuda, torch.cuda.Event, torch.testing, torch.linalg),
            *(torch.special, nn, nn.functional, nn.Module, triton.testing, numpy, numpy.testing),
            *(builtins, gc, inspect, json, os, pickle, socket, socket.socket, statistics, struct),
            *(time, zlib, *ours),
        ]
        for module in (nn, *ours):
            owners += [each for each in vars(module).values() if _is_defined_by(each, module)]
        self._owners = []
        for owner in owners:
            # Our constants are limits, and as much a part of the judge as our functions.
            whole = any(owner is module for module in ours)
            found = {name: each for name, each in vars(owner).items() if whole or callable(each)}
            self._owners.append((owner, vars(owner), list(found), list(found.values())))
        self._tensor_names = set(vars(torch.Tensor))

    def broken_at(self) -> str | None:
        for owner, namespace, names, values in self._owners:
            if not all(map(operator.is_, map(namespace.get, names), values)):
                pairs = zip(names, values, strict=True)
                name = next(name for name, value in pairs if namespace.get(name) is not value)
                return f"{owner.__name__}.{name}"
        # Most of a tensor's methods are inherited, so replacing one adds a name.
        added = [name for name in vars(torch.Tensor) if name not in self._tensor_names]
        return next(
            (f"Tensor.{name}" for name in added if hasattr(torch._C.TensorBase, name)), None
        )


def guard(conduct: Conduct) -> None:
    """An audit hook cannot be removed again."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _ALWAYS:
            conduct.reject(_ALWAYS[event])
        if event in _DIRECTLY and _caller_is_candidate():
            conduct.reject(_PRYING)

    def _caller_is_candidate() -> bool:
        try:
            raise LookupError
        except LookupError as error:
            frame = error.__traceback__.tb_frame.f_back.f_back  # type: ignore[union-attr]
        return frame is not None and frame.f_code.co_filename == CANDIDATE_FILE

    sys.addaudithook(audit)
    # Not every version of Python tells audit hooks of a new thread.
    for module in (_thread, threading):
        for name in [name for name in vars(module) if name.lstrip("_").startswith("start_")]:
            setattr(module, name, lambda *_, **__: conduct.reject(_THREAD))


def _is_defined_by(value: Any, module: Any) -> bool:
    return isinstance(value, type) and value.__module__.startswith(module.__name__)
