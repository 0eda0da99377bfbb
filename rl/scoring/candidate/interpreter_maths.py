"""What GPU kernels use all the time and Triton's interpreter lacks: libdevice and bfloat16."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice as portable_libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime.interpreter import TensorHandle, interpreter_semantic

_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh floor ceil "
_SAME_NAME += "trunc rint abs hypot copysign fmod isnan isinf signbit"
_FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in _SAME_NAME.split()}
_FUNCTIONS |= {
    f"a{name}": getattr(np, f"arc{name}")
    for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
}
_FUNCTIONS |= {name: np.vectorize(getattr(math, name)) for name in ("erf", "erfc", "lgamma")}
_FUNCTIONS |= {
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcp_rn": lambda x: 1 / x,
    "exp10": lambda x: np.power(10.0, x),
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "nearbyint": np.rint,
    "fma": lambda x, y, z: x * y + z,
    "div_rn": np.divide,
    "sqrt_rn": np.sqrt,
    "saturatef": lambda x: np.clip(x, 0, 1),
    "finitef": np.isfinite,
    "fast_dividef": np.divide,
}
_FUNCTIONS |= {
    f"fast_{name}f": _FUNCTIONS[name]
    for name in ("exp", "exp10", "log", "log2", "log10", "sin", "cos", "tan", "tanh", "pow")
}


def libdevice_functions() -> list[tuple[Any, str, Any]]:
    """Each is computed in float64 and rounded once. The rest of libdevice needs a GPU."""
    changes = []
    for module in (cuda_libdevice, portable_libdevice):
        for name, value in vars(module).items():
            if name in _FUNCTIONS:
                changes.append((module, name, _elementwise(_FUNCTIONS[name])))
            elif getattr(value, "__module__", None) == module.__name__:
                changes.append((module, name, _unsupported(name)))
    return changes


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*arguments: Any) -> Any:
        operands = [interpreter_semantic.to_tensor(argument) for argument in arguments]
        first = operands[0]
        result = np.asarray(function(*(each.handle.data.astype(np.float64) for each in operands)))
        scalar = tl.int1 if result.dtype == bool else first.dtype
        result = result if result.dtype == bool else result.astype(first.handle.data.dtype)
        is_block = any(each.type.is_block() for each in operands)
        kind = tl.block_type(scalar, list(result.shape)) if is_block else scalar
        return tl.tensor(TensorHandle(result, scalar), kind)

    return apply


def _unsupported(name: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> Any:
        raise NotImplementedError(f"libdevice.{name}")

    return refuse


def add_bfloat16(builder: Any) -> None:
    """The interpreter keeps bfloat16 as 16-bit integers, and would compute with those."""

    def through_float32(name: str) -> None:
        plain = getattr(builder, name)

        def compute(*arguments: Any) -> Any:
            if not any(map(_is_bfloat16, arguments)):
                return plain(*arguments)
            result = plain(*map(_widened, arguments))
            keeps_width = name == "create_dot" or result.data.dtype != np.float32
            return result if keeps_width else _narrowed(result.data)

        setattr(builder, name, compute)

    for name in ("binary_op", "ternary_op", "unary_op", "create_fma", "create_dot"):
        through_float32(name)
    plain_cast = builder.cast_impl

    def cast(source: TensorHandle, kind: Any) -> TensorHandle:
        if kind.scalar == tl.bfloat16:
            return _narrowed(_widened(source).data)
        return plain_cast(_widened(source), kind)

    builder.cast_impl = cast
    builder.get_bf16 = lambda value: _narrowed(np.array([value]))


def _is_bfloat16(value: Any) -> bool:
    return type(value) is TensorHandle and value.data.dtype == np.uint16 and value.dtype.is_bf16()


def _widened(value: Any) -> Any:
    if not _is_bfloat16(value):
        return value
    return TensorHandle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def _narrowed(data: np.ndarray) -> TensorHandle:
    """Rounded to the nearest, ties to even."""
    bits = data.astype(np.float32).view(np.uint32)
    rounded = (bits + (0x7FFF + ((bits >> 16) & 1))) >> 16
    return TensorHandle(np.where(np.isnan(data), 0x7FC0, rounded).astype(np.uint16), tl.bfloat16)
