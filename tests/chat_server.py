"""A chat server of the test's own, on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

BUSY = 429, "slow down", {"retry-after-ms": "1"}


def says(text, usage=(100, 10)):
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return 200, json.dumps({"choices": [{"message": {"content": text}}], "usage": counts}), {}


@contextlib.contextmanager
def chat_server(answer):
    """`answer(request)` gives a status, a body and headers, or None for no answer ever."""
    seen, counting, over = [], threading.Lock(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = SimpleNamespace(path=self.path, headers=self.headers, body=body)
            with counting:
                request.number, request.chat = len(seen), [x["content"] for x in body["messages"]]
                seen.append(request)
            if (given := answer(request)) is None:
                return over.wait()
            self.send_response(given[0])
            for header in ({"Content-Type": "application/json"} | given[2]).items():
                self.send_header(*header)
            with contextlib.suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(given[1].encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listening.server_port}/v1", seen
        finally:
            over.set()
            listening.shutdown()
