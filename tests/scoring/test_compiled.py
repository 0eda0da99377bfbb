import os

import pytest

from rl.scoring.compiled import Compiled
from rl.scoring.protocol import CACHE_FOLDER


@pytest.fixture
def scratch(tmp_path):
    (home := tmp_path / "used" / CACHE_FOLDER / "key").mkdir(parents=True)
    (home / "kernel.cubin").write_bytes(b"x" * 100)
    return tmp_path / "used"


def restored(compiled, code, tmp_path):
    compiled.restore(code, new := tmp_path / f"new-{code}")
    return {str(path.relative_to(new)): path.read_bytes() for path in new.rglob("*.*")}


def test_only_the_same_program_gets_the_files_and_the_oldest_are_dropped(scratch, tmp_path):
    compiled = Compiled(kept_bytes=250)
    for code in "abac":
        compiled.keep(code, scratch)
    found = [restored(compiled, code, tmp_path) for code in "abcd"]
    assert found == [{f"{CACHE_FOLDER}/key/kernel.cubin": b"x" * 100}, {}] * 2


@pytest.mark.parametrize("oddity", ["file link", "folder link", "cache link", "pipe", "large"])
def test_nothing_is_kept_of_a_cache_that_is_not_plain_and_small(oddity, scratch, tmp_path):
    (elsewhere := tmp_path / "elsewhere" / "key").mkdir(parents=True)
    (elsewhere / "private.txt").write_text("private")
    cache = scratch / CACHE_FOLDER
    match oddity:
        case "file link":
            (cache / "key" / "a.txt").symlink_to(elsewhere / "private.txt")
        case "folder link":
            (cache / "other").symlink_to(elsewhere)
        case "cache link":
            cache.rename(scratch / "moved")
            cache.symlink_to(elsewhere.parent)
        case "pipe":
            os.mkfifo(cache / "key" / "a.txt")
        case "large":
            (cache / "key" / "a.txt").write_bytes(bytes(5 << 20))
    compiled = Compiled()
    compiled.keep("a", scratch)
    assert restored(compiled, "a", tmp_path) == {}
