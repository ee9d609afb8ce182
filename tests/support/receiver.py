"""An HTTP server on loopback that keeps what is posted to it."""

import base64
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(b"a secret of thirty-two bytes, ok").decode()


@dataclass
class Post:
    path: str
    headers: dict
    body: bytes

    def verified(self, secret=SECRET):
        return Webhook(secret).verify(self.body, self.headers)

    def json(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """It answers from `script`, then with 200. An answer is a status, (status, headers), or a function giving one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url, self.posts, self.script = f"http://{self.host}", [], []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def events(self):
        return [post.verified() for post in self.posts]

    def handle_error(self, *_):
        """Senders give up, and are killed, on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        answer = self.server.script.pop(0) if self.server.script else 200
        self.server.posts.append(Post(self.path, {name.lower(): value for name, value in self.headers.items()}, body))
        answer = answer() if callable(answer) else answer
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        self.send_response(status)
        for name, value in {"Content-Length": "2", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass
