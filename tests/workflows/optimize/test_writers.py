"""Where a key goes, seen by servers of the test's own."""

import asyncio
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rl.config.files import load_config
from rl.config.search import OptimizeConfig
from rl.errors import RunError, UsageError
from rl.types import Request
from rl.workflows.optimize.writers import ServerWriter, _key_for
from tests.toy_task import WriteLetters

KEY = "made-up-key"
COMPLETION = json.dumps({"choices": [{"message": {"content": "hello"}}]})


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextlib.contextmanager
def server(status=200, body=COMPLETION, location=None):
    keys = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            keys.append(self.headers["Authorization"])
            self.send_response(status)
            if location:
                self.send_header("Location", location)
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listening.server_port}/v1", keys
        finally:
            listening.shutdown()


def ask(url, variable=None):
    async def write():
        settings = OptimizeConfig(server=url, api_key_variable=variable)
        async with contextlib.aclosing(ServerWriter(settings, "theirs")) as writer:
            prompt = writer.opening(WriteLetters("hi"), None)
            [written] = writer.submit([Request("id", [], 0, 8, 1.0)], [prompt])
            return writer.read(prompt, await written)

    return asyncio.run(write())


def test_the_key_goes_to_a_server_only_if_the_user_sends_it_there(monkeypatch):
    with server() as (url, keys):
        assert ask(url) == ask(url, "OPENAI_API_KEY") == "hello"
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        ask(url)
    assert keys == [None, f"Bearer {KEY}", f"Bearer {KEY}"]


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
    with server() as (other, leaked), server(307, location=other) as (url, keys):
        monkeypatch.setenv("http_proxy", other.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        with pytest.raises(RunError, match=f"307: {other}. Redirects are not followed"):
            ask(url, "OPENAI_API_KEY")
    assert (keys, leaked) == ([f"Bearer {KEY}"], [])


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


def test_an_answer_that_is_nested_deeply_is_no_completion():
    with server(body="[" * 100_000) as (url, _), pytest.raises(RunError, match="did not answer"):
        ask(url)
