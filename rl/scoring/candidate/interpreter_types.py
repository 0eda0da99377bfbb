"""Triton's interpreter works out a type and a shape anew for every value, which takes it longer
than the arithmetic. A kernel has only a few, so these replacements remember them by name."""

from collections.abc import Callable
from typing import Any

import triton.language as tl
from triton.runtime import interpreter as builtin


def remembered_types() -> list[tuple[Any, str, Any]]:
    of_type = _once_for_a_name(_fields_of(tl.block_type))
    of_tensor = _once_for_a_name(_fields_of(tl.tensor))
    of_numpy = _once_for_a_name(builtin._get_np_dtype)

    def block_type(new: Any, element_ty: Any, shape: Any) -> None:
        vars(new).update(of_type((str(element_ty), *map(str, shape)), element_ty, shape))

    def tensor(new: Any, handle: Any, type: Any) -> None:
        vars(new).update(of_tensor(str(type), None, type), handle=handle)

    return [
        (tl.block_type, "__init__", block_type),
        (tl.tensor, "__init__", tensor),
        (builtin, "_get_np_dtype", lambda kind: of_numpy(str(kind), kind)),
    ]


def _fields_of(kind: type[object]) -> Callable[..., dict[str, Any]]:
    """As Triton's own `__init__` sets them, which a launch replaces."""
    make: Callable[..., None] = kind.__init__

    def fields(*arguments: Any) -> dict[str, Any]:
        make(new := object.__new__(kind), *arguments)
        return vars(new)

    return fields


def _once_for_a_name(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `functools.cache`, but most of Triton's types have no hash."""
    known: dict[object, Any] = {}

    def remembering(name: object, *arguments: Any) -> Any:
        if name not in known:
            known[name] = function(*arguments)
        return known[name]

    return remembering
