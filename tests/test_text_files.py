import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rl.errors import UsageError
from rl.text_files import (
    MAX_DEPTH,
    read_json,
    read_json_lines,
    read_python,
    read_text,
    read_toml,
)

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def rows(path, *arguments):
    return list(read_json_lines(path, *arguments))


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "file"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(saved, encoding, newline):
    for read, text, expected in [
        (read_text, "ä\n😀\n", "ä\n😀\n"),
        (read_python, "a = 'ä'\nb = 1\n", "a = 'ä'\nb = 1\n"),
        (read_toml, 'a = """ä\n上"""\n', {"a": "ä\n上"}),
        (read_json, '{\n"a": "ä"}\n', {"a": "ä"}),
        (rows, '"ä\u2028"\n\n\ufeff[1]', [(1, "ä\u2028"), (3, [1])]),
    ]:
        assert read(saved(text.replace("\n", newline).encode(encoding))) == expected


def test_python_may_declare_its_encoding(saved):
    text = "# -*- coding: cp1252 -*-\nprice = '€'\n"
    assert read_python(saved(text.encode("cp1252"))) == text


@pytest.mark.parametrize("read", [read_text, read_python, read_toml, read_json, rows])
def test_bytes_that_are_no_text_are_refused_with_their_line(saved, read):
    with pytest.raises(UsageError, match=r"file, line 20001: this is not UTF-8 text\. Save"):
        read(saved(b"\n" * 20_000 + b'"caf\xe9"\n'))


def test_a_lenient_reading_keeps_the_code_around_such_bytes(saved):
    assert read_python(saved(b"# caf\xe9\na = 1\n"), lenient=True) == "# caf\ufffd\na = 1\n"


@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 5000, 200_000])
@pytest.mark.parametrize(
    ("read", "nest"),
    [
        (read_toml, lambda depth: "a = " + "[" * depth + "]" * depth),
        (read_toml, lambda depth: "a = " + "{a=" * depth + "1" + "}" * depth),
        (read_toml, lambda depth: "a." * depth + "a = 1"),
        (read_toml, lambda depth: "[" + '"a".' * depth + "a]"),
        (read_json, lambda depth: "[" * depth + "]" * depth),
        (rows, lambda depth: '{"a":' * depth + "1" + "}" * depth),
    ],
)
def test_deep_nesting_is_refused(saved, read, nest, depth):
    assert read(saved(nest(MAX_DEPTH - 2)))
    with pytest.raises(UsageError, match=r"nested over 100 deep|longer than the limit"):
        read(saved(nest(depth)))


@pytest.mark.parametrize("read", [read_python, read_toml])
def test_a_source_without_end_is_refused(read):
    with pytest.raises(UsageError, match="longer than the limit of 1,000,000 characters"):
        read(Path("/dev/zero"))


def test_only_a_growing_file_may_end_in_half_a_line(saved):
    unfinished, path = [], saved(b'1\n{"a": "\xc3')
    assert rows(path, unfinished.append) == [(1, 1)]
    assert unfinished == [2]
    with pytest.raises(UsageError, match="line 2"):
        rows(path)
    with pytest.raises(UsageError, match="line 2: not JSON at column 2"):
        rows(saved("1\n{\n"), unfinished.append)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.binary(max_size=12) | st.text('a1=[]{}":,. \n', max_size=12).map(str.encode))
def test_any_bytes_give_the_parsers_own_value_or_a_usage_error(tmp_path_factory, data):
    (path := tmp_path_factory.getbasetemp() / "any-bytes").write_bytes(data)
    for read, parse in [(read_toml, tomllib.loads), (read_json, json.loads)]:
        try:
            assert read(path) == parse(read_text(path))
        except UsageError as error:
            assert str(error).startswith(str(path))
