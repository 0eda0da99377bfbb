import os

import pytest

from rl.memory_files import memory_file


def test_a_memory_file_keeps_its_size_and_stays_out_of_other_programs(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # As in conda's Python.
    with os.fdopen(memory_file("example", 4), "r+b", buffering=0) as file:
        file.write(b"ab")
        for size in (3, 5):
            with pytest.raises(PermissionError):
                file.truncate(size)
        assert os.pread(file.fileno(), 9, 0) == b"ab\0\0"
        assert not os.get_inheritable(file.fileno())
