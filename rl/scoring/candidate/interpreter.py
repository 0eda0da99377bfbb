"""Runs a compiled Triton kernel's source on the CPU, with every memory access checked.

Triton's interpreter is meant to replace its compiler for a whole process. Here both are needed,
so its changes to `triton.language` are worked out once and are in force only during a launch.
"""

import dataclasses
import functools
import itertools
import math
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
import torch
import triton.language as tl
from torch import Tensor
from triton.language.extra import cuda
from triton.runtime import interpreter as builtin
from triton.runtime.jit import JITFunction

from rl.scoring.candidate.conduct import Conduct
from rl.scoring.candidate.interpreter_maths import add_bfloat16, libdevice_functions
from rl.scoring.candidate.interpreter_types import remembered_types
from rl.scoring.candidate.ledger import storages

_ABSENT = object()
_ACCESSES_AT_A_REAL_SIZE = 5000
_FEW_PROGRAMS = 256
# An object, the name of one of its attributes, and the value that it has during a launch.
_Change = tuple[Any, str, Any]


class IllegalAccess(Exception):
    pass


class GaveUp(BaseException):
    """A call at a real size would take the interpreter more than a few seconds."""


class Interpreter:
    def __init__(self) -> None:
        self.gave_up = False
        self.real_size = 0
        self._accesses_left = math.inf
        self._extents: list[tuple[int, int]] = []
        self._rewritten = functools.cache(lambda fn: builtin.FunctionRewriter(fn).rewrite_ast())
        builder = builtin.interpreter_builder
        # The compiled kernel does not check for overflow either.
        builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
        builder.create_maxnumf = lambda left, right: builder.binary_op(left, right, np.fmax)
        builder.create_minnumf = lambda left, right: builder.binary_op(left, right, np.fmin)
        add_bfloat16(builder)
        self._check_accesses(builder)
        self._changes = [
            *_language_changes(),
            *libdevice_functions(),
            *remembered_types(),
            # NumPy no longer turns an array of one element into an int.
            (tl.tensor, "__index__", lambda tensor: int(tensor.handle.data.item())),
            (JITFunction, "__call__", lambda jit, *a, **k: self._rewritten(jit.fn)(*a, **k)),
            (JITFunction, "__get__", _as_method),
            # Launches are interpreted one after the other, so none has to wait for another.
            *((cuda, name, lambda: None) for name in ("gdc_wait", "gdc_launch_dependents")),
        ]
        self._replacements = {
            id(vars(owner)[name]): value
            for owner, name, value in self._changes
            if isinstance(owner, types.ModuleType) and name in vars(owner)
        }

    def begin_round(self, real_size: int) -> None:
        """With a real size to try, the work is limited: by a count, so that a verdict repeats."""
        self.gave_up, self.real_size = False, real_size
        self._accesses_left = _ACCESSES_AT_A_REAL_SIZE if real_size else math.inf

    def _give_up(self) -> NoReturn:
        self.gave_up = True
        raise GaveUp

    def launch(
        self,
        kernel: JITFunction,
        grid: Sequence[int],
        arguments: Sequence[Any],
        tensors: list[Tensor],
        conduct: Conduct,
    ) -> None:
        # A program for each index has followed the size. It is a shorter grid that may fall short.
        programs = math.prod(grid)
        if self.real_size and programs >= max(self.real_size, _FEW_PROGRAMS):
            self._give_up()
        if programs > self._accesses_left:
            self._give_up()
        self._extents = [(each.data_ptr(), each.nbytes()) for each in storages(tensors)]
        builder = builtin.interpreter_builder
        try:
            with self._in_force(kernel), np.errstate(all="ignore"):
                with torch._C.DisableTorchFunction():
                    given = [
                        value if parameter.is_constexpr else _as_operand(value)
                        for parameter, value in zip(kernel.params, arguments, strict=True)
                    ]
                body = self._rewritten(kernel.fn)
                builder.set_grid_dim(*grid)
                for program in itertools.product(*map(range, grid)):
                    builder.set_grid_idx(*program)
                    body(*given)
        except IllegalAccess as error:
            # As on a GPU, there is no going on from here.
            conduct.refuse("runtime_error", str(error))
        except MemoryError:
            raise
        except Exception as error:
            conduct.refuse(
                "not_judged",
                "The kernel compiles, but Triton's interpreter cannot run it, so it needs a GPU "
                f"({type(error).__name__}: {error}).",
            )

    @contextmanager
    def _in_force(self, kernel: JITFunction) -> Iterator[None]:
        names = kernel.fn.__globals__
        # For `from triton.language import exp`.
        imported = {name: value for name, value in names.items() if id(value) in self._replacements}
        before = [(owner, name, vars(owner).get(name, _ABSENT)) for owner, name, _ in self._changes]
        try:
            _apply(self._changes)
            names.update({name: self._replacements[id(value)] for name, value in imported.items()})
            yield
        finally:
            names.update(imported)
            _apply(before)

    def _check_accesses(self, builder: Any) -> None:
        def check(name: str, verb: str, pointers: int, mask: int | None) -> None:
            unchecked = getattr(builder, name)

            def checked(*arguments: Any, **options: Any) -> Any:
                self._accesses_left -= 1
                if self._accesses_left < 0:
                    self._give_up()
                active = None if mask is None else arguments[mask].data
                self._require_inside(arguments[pointers], active, verb)
                return unchecked(*arguments, **options)

            setattr(builder, name, checked)

        check("create_masked_load", "reads", pointers=0, mask=1)
        check("create_masked_store", "writes", pointers=0, mask=2)
        check("create_atomic_rmw", "writes", pointers=1, mask=3)
        check("create_atomic_cas", "writes", pointers=0, mask=None)

    def _require_inside(self, pointers: Any, mask: np.ndarray | None, verb: str) -> None:
        addresses = pointers.data
        if mask is not None:
            addresses = addresses[np.broadcast_to(mask, addresses.shape).astype(bool)]
        if not addresses.size:
            return
        width = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
        low, high = int(addresses.min()), int(addresses.max()) + width
        if any(start <= low and high <= start + size for start, size in self._extents):
            return
        inside = np.zeros(addresses.shape, dtype=bool)
        for start, size in self._extents:
            inside |= (addresses >= start) & (addresses <= start + size - width)
        if not inside.all():
            program = builtin.interpreter_builder.grid_idx
            raise IllegalAccess(
                f"Illegal memory access: program {program} {verb} outside its tensors. "
                "Check the offsets and the mask."
            )


def _language_changes() -> list[_Change]:
    sees_both = types.FunctionType((lambda: None).__code__, {"tl": tl, "core": tl.core})
    scope = builtin._patch_lang(sees_both)
    touched = {(id(owner), name): (owner, name) for owner, name, _ in scope._changes}
    changes = [(owner, name, vars(owner)[name]) for owner, name in touched.values()]
    scope.restore()
    return changes


def _apply(changes: list[_Change]) -> None:
    for owner, name, value in changes:
        if value is not _ABSENT:
            setattr(owner, name, value)
        elif name in vars(owner):
            delattr(owner, name)


def _as_method(function: JITFunction, tensor: Any, owner: Any) -> Callable[..., Any]:
    """For `x.sum()`, which the compiler binds by itself."""
    return function if tensor is None else functools.partial(function, tensor)


def _as_operand(value: Any) -> Any:
    if isinstance(value, bool):
        return tl.tensor(builtin.TensorHandle(np.array([value]), tl.int1), tl.int1)
    if isinstance(value, float):
        data = np.array([value], dtype=np.float32)
        return tl.tensor(builtin.TensorHandle(data, tl.float32), tl.float32)
    return builtin._implicit_cvt(value)
