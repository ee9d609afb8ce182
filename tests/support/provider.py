"""A Chat Completions server on loopback that plays a script."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loops.providers.scripted import answer, call, completion, propose

__all__ = ["Provider", "answer", "call", "completion", "http_error", "propose"]


def http_error(status, message="Refused.", **headers):
    return status, {"error": {"message": message}}, headers


class Provider(ThreadingHTTPServer):
    """A reply is a body, an `http_error`, an iterator of stream bytes, or a function from the request to one of those.

    Replies come from `script`, in order; once it is empty, from `fallback`.
    """

    KEY = "sk-test-0123456789abcdef"
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def reset(self):
        self.script, self.requests, self.fallback = [], [], answer("Done.")

    def told(self, request=-1):
        """The tool results in a request, decoded."""
        return [json.loads(m["content"]) for m in self.requests[request]["messages"] if m["role"] == "tool"]

    def handle_error(self, *_):
        """Tests kill clients on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        reply = self.server.script.pop(0) if self.server.script else self.server.fallback
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, dict):
            reply = 200, {"usage": {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100}, **reply}, {}
        if isinstance(reply, tuple):
            status, body, headers = reply
            data = json.dumps(body).encode()
            self._send(status, {"Content-Type": "application/json", "Content-Length": len(data), **headers}, [data])
        else:
            self._send(200, {"Content-Type": "text/event-stream", "Connection": "close"}, reply)

    def _send(self, status, headers, pieces):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece)

    def log_message(self, *_):
        pass
