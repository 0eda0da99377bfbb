"""Where a key goes, seen by servers of the test's own."""

import asyncio
import contextlib
import json

import pytest

from rl.config.files import load_config
from rl.errors import RunError, UsageError
from rl.types import WHOLE, Request, Truncation
from rl.workflows.optimize.writers import ServerWriter, _key_for
from tests.chat_server import chat_server
from tests.toy_task import WriteLetters

KEY = "made-up-key"
COMPLETION = json.dumps({"choices": [{"message": {"content": "hello"}}]})


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def server(status=200, body=COMPLETION, location=None):
    return chat_server(lambda _: (status, body, {"Location": location} if location else {}))


def keys_in(seen):
    return [each.headers["Authorization"] for each in seen]


def writer_for(url, variable=None, **sections):
    config = load_config(optimize={"server": url, "api_key_variable": variable}, **sections)
    return ServerWriter(config, "optimize", 60, retries=0, at_once=1)


def ask(url, variable=None, truncation=WHOLE):
    async def write():
        async with contextlib.aclosing(writer_for(url, variable)) as writer:
            prompt = writer.opening(WriteLetters("hi"), None)
            [written] = writer.submit([Request("id", [], 0, 8, 1.0, truncation)], [prompt])
            return writer.read(prompt, await written)

    return asyncio.run(write())


def test_a_server_is_sent_only_the_truncation_that_is_set():
    with server() as (url, seen):
        ask(url, truncation=Truncation(top_p=0.9))
    assert seen[0].body["top_p"] == 0.9 and "top_k" not in seen[0].body


def test_nothing_else_that_the_client_finds_in_the_environment_is_sent(monkeypatch):
    for name in ("ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: private\nX-Key: private")
    with server() as (url, seen):
        ask(url)
        ask(url, "OPENAI_API_KEY")
        ask(url.replace("//", "//me:secret@"))
    assert keys_in(seen) == [None, f"Bearer {KEY}", "Basic bWU6c2VjcmV0"]
    assert not any("private" in str(each.headers) for each in seen)


def test_a_key_is_refused_a_way_in_clear_before_anything_is_sent():
    with pytest.raises(UsageError, match=r"key of optimize\.server would cross the network"):
        writer_for("http://other.example/v1", "OPENAI_API_KEY")
    writer_for("http://other.example/v1")
    writer_for("http://other.example/v1", "OPENAI_API_KEY", cluster={"trusted_network": True})


def test_the_key_goes_to_a_server_only_if_the_user_sends_it_there(monkeypatch):
    with server() as (url, seen):
        assert ask(url) == ask(url, "OPENAI_API_KEY") == "hello"
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        ask(url)
    assert keys_in(seen) == [None, f"Bearer {KEY}", f"Bearer {KEY}"]


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("https://api.openai.com/v1", KEY),
        ("https://API.openai.com:443/v1", KEY),
        ("http://api.openai.com/v1", ""),
        ("https://api.openai.com:8443/v1", ""),
        ("https://api.openai.com.example/v1", ""),
        ("https://api.openai.com@other.example/v1", ""),
    ],
)
def test_openais_key_is_for_openais_own_address(url, sent):
    assert _key_for(url, None) == sent


def test_a_run_folders_config_sends_no_key_to_a_server_that_is_named_later(tmp_path):
    (path := tmp_path / "config.toml").write_text('[optimize]\napi_key_variable = "OPENAI_API_KEY"')
    assert load_config(path).optimize.api_key_variable is None
    path.write_text(f'{path.read_text()}\nserver = "http://127.0.0.1/v1"')
    assert load_config(path).optimize.api_key_variable == "OPENAI_API_KEY"


def test_the_key_follows_neither_a_redirect_nor_a_proxy(monkeypatch):
    with server() as (other, leaked), server(307, location=other) as (url, seen):
        monkeypatch.setenv("http_proxy", other.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        with pytest.raises(RunError, match=f"307: {other}. Redirects are not followed"):
            ask(url, "OPENAI_API_KEY")
    assert (keys_in(seen), leaked) == ([f"Bearer {KEY}"], [])


def test_a_refusal_gives_the_remedy_and_shows_no_secret():
    with server(401, f"{KEY} is not valid") as (url, _):
        with pytest.raises(RunError, match=r"No key was sent.*optimize\.api_key_variable"):
            ask(url)
        with pytest.raises(RunError, match=rf"^{url}\S* answered 401: \[the key\] is not valid$"):
            ask(url.replace("//", "//me:secret@"), "OPENAI_API_KEY")


def test_a_key_that_no_header_can_hold_is_refused_unshown(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "“pasted”")
    with pytest.raises(UsageError, match=r"^the key in OPENAI_API_KEY is not plain ASCII text\.$"):
        _key_for("http://127.0.0.1/v1", "OPENAI_API_KEY")


@pytest.mark.parametrize(
    "body", ["[" * 100_000, "<html>", "{}", '{"choices": [{}]}', "[1]"], ids=len
)
def test_an_answer_of_another_form_is_no_completion(body):
    with server(body=body) as (url, _), pytest.raises(RunError, match="did not answer"):
        ask(url)
