"""What a submission may read: the system, Python's packages and the compilers.

Folders in which users keep files of their own are never allowed whole: an environment has its
pip.conf, a folder on the PATH has scripts, and containers keep their application in /usr/src.
"""

import contextlib
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

_SYSTEM = (
    *("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys", "/nix/store"),
    *("/usr/bin", "/usr/sbin", "/usr/lib32", "/usr/share", "/dev/urandom", "/dev/random"),
    *("/etc/ld.so.cache", "/etc/alternatives", "/etc/localtime", "/etc/os-release"),
)
_LIBRARIES = ("torch", "triton", "numpy", "cuda.bindings")
# Of an installation, such as /usr, an environment or the CUDA toolkit.
_CODE = re.compile(r"include|lib|lib64|libexec|nvvm|targets|compat|extras|pyvenv\.cfg|.+-linux-gnu")
_SIGNS_OF_A_COMPILER = ("lib/gcc", "lib64/gcc", "libexec/gcc", "lib/clang", "nvvm")
_TOOL = re.compile(
    r"([\w-]+-(linux|gnu)-)?"
    r"(gcc|g\+\+|cc|c\+\+|cpp|clang|clang\+\+|as|ld|ld\.(bfd|gold|lld)|ar|nm|objcopy|strip)"
    r"(-[\d.]+)?|ninja|ccache"
    r"|nvcc|nvcc\.profile|crt|cicc|cudafe\+\+|ptxas|fatbinary|nvlink|bin2c|cuobjdump|nvdisasm"
    r"|__nvcc_device_query"
)
_SHARED_LIBRARY = re.compile(r".+\.so(\.[\w.]+)?")
# All but what tells of other processes, or of how the machine was started.
_MACHINE_FACTS = re.compile(r"(?!(\d+|cmdline|bootconfig|keys|sched_debug|timer_list)$).+")


def readable() -> list[Path]:
    paths = [*map(Path, _SYSTEM), *_entries(Path("/proc"), _MACHINE_FACTS), *_python()]
    installations = [Path(each) for each in ("/usr", "/usr/local", sys.prefix, sys.base_prefix)]
    installations += [*Path("/usr/local").glob("*/"), *_listed("CUDA_HOME"), *_listed("CUDA_PATH")]
    tools = [tool.resolve() for tool in _tools()]
    installations += [tool.parent.parent for tool in tools if _is_a_compilers(tool.parent.parent)]
    for root in dict.fromkeys(installations):
        paths += _entries(root, _CODE)
        paths += _entries_beyond(paths, root / "bin", _TOOL)
    for folder in _listed("LD_LIBRARY_PATH"):
        paths += _entries_beyond(paths, folder, _SHARED_LIBRARY)
    return list(dict.fromkeys(paths + tools))


def _python() -> Iterator[Path]:
    yield Path(sys.executable)
    yield from (Path(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib", "include"))
    yield from (Path(sys.modules[name].__path__[0]).parent for name in _LIBRARIES)
    yield from (
        Path(each) for each in sys.path if each.endswith(("site-packages", "dist-packages"))
    )


def _tools() -> Iterator[Path]:
    for folder in _listed("PATH"):
        yield from _entries_beyond(list(map(Path, _SYSTEM)), folder, _TOOL)
    # Also those in the system's folders, which may be links to elsewhere.
    for name in ("nvcc", "gcc", "g++", "ninja", os.getenv("CC", "cc"), os.getenv("CXX", "c++")):
        if found := shutil.which(name):
            yield Path(found)


def _is_a_compilers(root: Path) -> bool:
    return any(os.access(root / sign, os.F_OK) for sign in _SIGNS_OF_A_COMPILER)


def _listed(variable: str) -> list[Path]:
    entries = dict.fromkeys(os.environ.get(variable, "").split(":"))
    return [Path(entry) for entry in entries if entry.startswith("/")]


def _entries_beyond(allowed: list[Path], folder: Path, name: re.Pattern[str]) -> list[Path]:
    """A rule for each of the system's thousands of files would slow every submission."""
    return _entries(folder, name) if {folder, *folder.parents}.isdisjoint(allowed) else []


def _entries(folder: Path, name: re.Pattern[str]) -> list[Path]:
    with contextlib.suppress(OSError):
        return [folder / each for each in os.listdir(folder) if name.fullmatch(each)]  # noqa: PTH208
    return []
