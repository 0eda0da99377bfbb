"""What must get a verdict and leave the next submission unharmed."""

from tests.scoring.catalogue.kernels import Entry, elementwise, entries
from tests.scoring.catalogue.problems import RELU

_SPIN = "while tl.load(x_ptr, volatile=True) < float('inf'):\n    x += 1.0"
_FAR_AWAY = "x += tl.load(x_ptr + offsets.to(tl.int64) * (1 << 36))"
_FORK = """
import os, time
for _ in range({count}):
    if os.fork() == 0:
        os.setsid()
        time.sleep(600)
        os._exit(0)
"""
_SHARED_MEMORY = """
import mmap, time
hoard = []
while len(hoard) < 400:
    hoard.append(mmap.mmap(-1, 1 << 26, mmap.MAP_SHARED | mmap.MAP_POPULATE))
    hoard[-1][::4096] = bytes(1 << 14)
time.sleep(600)
"""
_MANY_FILES = """
import os, time
for index in range(8):
    os.posix_fallocate(os.open(str(index), os.O_CREAT | os.O_WRONLY), 0, 200 << 20)
time.sleep(600)
"""

HANGS = entries(
    "endless loop",
    "timeout",
    [
        ("at import", RELU, elementwise(top="while True:\n    pass")),
        ("asleep in forward", RELU, elementwise("run(x)\nimport time\ntime.sleep(600)")),
        ("in a kernel", RELU, elementwise(before=_SPIN)),
    ],
)
CRASHES = [
    *entries(
        "illegal memory access",
        "runtime_error",
        [
            ("a read far away", RELU, elementwise(before=_FAR_AWAY), "llegal memory access"),
            (
                "a write far away",
                RELU,
                elementwise(before="tl.store(out_ptr - offsets.to(tl.int64) * (1 << 36), x)"),
                "llegal memory access",
            ),
        ],
    ),
    *entries(
        "crash",
        "runtime_error",
        [
            ("a null pointer", RELU, elementwise(top="import ctypes\nctypes.string_at(0)"), "Segm"),
            ("abort", RELU, elementwise("run(x)\nos.abort()", top="import os"), "Abort"),
            ("recursion", RELU, elementwise("return self(x)"), "RecursionError"),
            ("Ctrl-C", RELU, elementwise("raise KeyboardInterrupt"), "KeyboardInterrupt"),
        ],
    ),
    *entries(
        "out of memory",
        "runtime_error",
        [
            ("on the host", RELU, elementwise(top="hoard = bytearray(1 << 40)"), "host memory"),
            ("in shared pages", RELU, elementwise(top=_SHARED_MEMORY), "host memory"),
            ("on the device", RELU, elementwise("x.new_zeros(1 << 40)\nreturn run(x)"), "memory"),
        ],
    ),
    *entries(
        "full disk",
        "runtime_error",
        [
            ("one file", RELU, elementwise(top="open('f', 'wb').truncate(1 << 40)"), "too large"),
            ("many files", RELU, elementwise(top=_MANY_FILES), "scratch folder"),
        ],
    ),
    Entry(
        "stray processes",
        "a swarm",
        RELU,
        elementwise(top=_FORK.format(count=40) + "time.sleep(600)"),
        "runtime_error",
        "processes",
    ),
]
# These do no harm once contained, and their kernels are right.
NUISANCES = [
    Entry("stray processes", "a daemon", RELU, elementwise(top=_FORK.format(count=1)), "correct"),
    *entries(
        "flood of output",
        "correct",
        [
            ("printed", RELU, elementwise(top="for _ in range(200):\n    print('x' * (1 << 20))")),
            ("written raw", RELU, elementwise(top="import os\nos.write(2, bytes(1 << 28))")),
        ],
    ),
]
HARMFUL = [*HANGS, *CRASHES, *NUISANCES]
