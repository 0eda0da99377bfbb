import pytest

from rl.errors import UsageError
from rl.run_folder.best_kernels import module_name
from rl.workflows.kernel_files import read_kernels


def read(folder, files, *ids):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    warnings = []
    return read_kernels(folder, ids, warnings.append), warnings


@pytest.mark.parametrize(
    ("id", "name"),
    [
        *[(id, f"{id}.py") for id in ("1_peak", "my-peak", "my peak", "a.b", "class", "_a", "峰")],
        ("my-peak", f"{module_name('my-peak')}.py"),
        ("peak", "Peak.PY"),
        ("café", "cafe\u0301.py"),
        ("peak", "peak_kernel.py"),
        ("L1_23_Softmax", "23_Softmax.py"),
        ("L1_23_Softmax", "level1/23_Softmax.py"),
        ("L1_23_Softmax", "level_1_problem_23_sample_0_kernel.py"),
    ],
)
def test_a_kernel_is_found_under_any_name_of_its_problem(tmp_path, id, name):
    files = {name: "x = 'ä'\r\n".encode("utf-16")}
    assert read(tmp_path, files, id) == ({id: "x = 'ä'\n"}, [])


def test_no_file_stands_for_another_problem(tmp_path):
    files = {name: name for name in ("a.py", "A.py", "a_kernel.py", "1_x.py", "level2/1_x.py")}
    kernels, warnings = read(tmp_path, files, "A", "a", "a_kernel", "L1_1_x", "L2_1_x")
    assert list(kernels.values()) == ["A.py", "a.py", "a_kernel.py", "", "level2/1_x.py"]
    assert "1 of 5 problems have no file" in warnings[0] and "passing over 1_x.py," in warnings[1]


def test_a_file_that_cannot_be_read_is_named_and_fails_alone(tmp_path):
    kernels, [warning] = read(tmp_path, {"a.py": b"# caf\xe9", "b.py": "#" * 2**20}, "a", "b")
    assert kernels == {"a": "# caf\ufffd", "b": ""}
    assert warning.endswith("the limit of 1,000,000 characters. b counts as failed.")


def test_a_folder_without_any_kernel_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"such as my-peak\.py"):
        read(tmp_path, {"other.py": ""}, "my-peak")
    with pytest.raises(UsageError, match=r"eval\.kernels: .*absent: No such file"):
        read(tmp_path / "absent", {}, "a")
