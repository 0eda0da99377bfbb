"""The requests that a candidate process is sent. Importing this does not load torch.

Requests are pickled, because their sender is trusted. Replies are JSON, because theirs is not.
"""

from dataclasses import dataclass
from typing import Any

# The file name under which a submission is compiled, and found again in tracebacks.
CANDIDATE_FILE = "candidate.py"
# Compiled code lives in this folder of a process's scratch folder, and can be handed on.
CACHE_FOLDER = "cache"


@dataclass(frozen=True)
class Device:
    """A GPU. The defaults are an H100, which is what a machine without one compiles for."""

    name: str = "NVIDIA H100 80GB HBM3"
    capability: tuple[int, int] = (9, 0)
    multiprocessors: int = 132
    shared_memory: int = 232_448
    memory: int = 85_017_493_504
    l2_bytes: int = 52_428_800
    clock_hertz: float = 1.98e9
    bytes_per_second: float = 3.352e12


@dataclass(frozen=True)
class Slot:
    """Where a tensor lies in the arena."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    itemsize: int
    start: int
    """The tensor's offset into its storage, in elements."""
    length: int
    """Of that storage, in elements."""


@dataclass(frozen=True)
class Rules:
    library_ops: tuple[str, ...] = ()
    copies_allowed: bool = True
    """False where the whole problem is to move data, so that a copy would be the work."""
    allow_tf32: bool = True
    narrow_products: bool = True
    """False where the reference has no type under 32 bits. Rounding alone would not tell float16
    from TF32, which has the same digits and half the speed."""
    as_kernelbench: bool = False
    """PyTorch may do any part of the work, and the weights are the submission's own."""
    host_bytes: int = 0
    """Of those weights, which it draws on the host, and so may hold beyond its cap."""
    mode: str | None = None
    dtype: str | None = None


@dataclass(frozen=True)
class Allowance:
    """How many elements PyTorch may work through in a call, to finish what the kernels began."""

    total: int = 0
    each: int = 0
    """In one step that is no reduction."""


@dataclass(frozen=True)
class Sketch:
    """One shape of a problem, without values. Pickled, as it may hold torch's types."""

    init_arguments: bytes
    inputs: bytes
    signature: tuple[str, str]
    """Of the constructor's arguments and of the inputs, for whoever guards a verified kernel."""
    allowance: Allowance
    has_state: bool
    """`forward` updates weights, and only the real ones tell which."""


@dataclass(frozen=True)
class Precompile:
    """Run on tensors without data, to compile every kernel before a GPU is spent."""

    code: str
    rules: Rules
    device: Device
    sketches: tuple[Sketch, ...]


@dataclass(frozen=True)
class Load:
    code: str
    rules: Rules


@dataclass(frozen=True)
class MapArena:
    """Comes with the arena's file descriptor."""

    nbytes: int


@dataclass(frozen=True)
class Weight:
    name: str
    slot: Slot
    is_parameter: bool
    varies: bool
    """It is drawn at random or updated, so a submission cannot do without it."""
    first_values: tuple[Any, ...]
    """When it is built from the submission's seed."""


@dataclass(frozen=True)
class Build:
    init_arguments: bytes | None
    """None to keep the model, and only overwrite its weights."""
    weights: tuple[Weight, ...]
    allowance: Allowance


@dataclass(frozen=True)
class Call:
    inputs: list[Any]
    """The arguments of `forward`, with a `Slot` in place of each tensor."""
    outputs: tuple[Slot, ...]
    keys: tuple[str, ...]
    """Where each output lies in a dictionary, if in any."""
    state: dict[str, Slot]
    """The weights that `forward` updates: as they are before the call, and then as it left them."""
    poison: bool
    """Fill what `torch.empty` returns with NaN. It spoils the call's time."""
    strides: dict[int, tuple[int, ...]]
    """Of the outputs that must have these."""


@dataclass(frozen=True)
class RunCalls:
    calls: tuple[Call, ...]
    head_start: float = 0.0
    """Seconds for which the GPU is kept busy before each call, so that launches queue up."""
    extent: int = 0
    """The real size that the calls try on the CPU. The interpreter gives up if they take long."""
