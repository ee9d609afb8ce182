"""A provider on loopback that sends whatever a test tells it to."""

import json
import threading
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loops.core.completion import AssistantTurn
from loops.providers import Model, send
from loops.providers.limit import Cancellation

KEY = "sk-4f9c07d1be2a4c58a3e6d0b7715f92ce"
DONE = b"data: [DONE]\n\n"


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict
    connection: object  # The server's socket. A port would not do, since the system may give one out again.


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def reset(self):
        self.replies, self.seen = [], []

    def model(self, **options):
        return Model("test-model", **{"base_url": self.url, "api_key_env": "TEST_PROVIDER_KEY", **options})

    def exchange(self, reply, *, seconds=20, cancelled=None, on_draft=None, **options):
        self.replies.append(reply)
        cancelled = cancelled or Cancellation()
        return send(self.model(**options), b"{}", seconds=seconds, cancelled=cancelled, on_draft=on_draft)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append(Seen(self.path, dict(self.headers), self.body, self.connection))
        self.server.replies.pop(0)(self)

    def log_message(self, *_):
        pass


def whole(body, status=200, **headers):
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    head = f"HTTP/1.1 {status} -\r\nContent-Length: {len(raw)}\r\n{lines}\r\n".encode()
    return lambda handler: handler.wfile.write(head + raw)


def chunked(pieces, *, cut=False):
    """Each piece reaches the client on its own. A function among them is called with the handler."""

    def reply(handler):
        handler.close_connection = True
        handler.wfile.write(b"HTTP/1.1 200 -\r\nTransfer-Encoding: chunked\r\n\r\n")
        for piece in pieces:
            if callable(piece):
                piece(handler)
            elif piece:
                handler.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        if not cut:
            handler.wfile.write(b"0\r\n\r\n")

    return reply


def until_hung_up(handler):
    handler.close_connection = True
    handler.rfile.read(1)


def data(event):
    return b"data: " + json.dumps(event).encode() + b"\n\n"


def delta(finish=None, **fields):
    return data({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def fragment(index, arguments, call_id=None, name=None, **fields):
    call = {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}, **fields}
    return delta(tool_calls=[call])


def as_its_own(conversation, turn):
    """The turn as if this conversation's model had just written it."""
    return replace(turn, reasoning_scope=conversation.reasoning_scope) if isinstance(turn, AssistantTurn) else turn
