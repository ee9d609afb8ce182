"""The scripted model as a provider on loopback, so that the demo's proxy has somewhere to send requests."""

import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from loops.core import jsontext
from loops.demo import script

_ONLY_CHAT = "The demo's scripted model takes only Chat Completions, with a user's message in plain text."


def start() -> str:
    """Serve until the process ends, and return the base URL."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Provider)
    threading.Thread(target=server.serve_forever, name="demo provider", daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


class _Provider(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self._refuse()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.path.startswith("/chat/completions"):
            return self._refuse()
        try:
            request = jsontext.loads(body.decode())
            reply = script.reply(request)
        except (ValueError, LookupError, TypeError):
            return self._refuse()
        reply |= {"id": f"chatcmpl-{secrets.token_hex(8)}", "created": int(time.time()), "model": "scripted"}
        if request.get("stream"):
            return self._send(200, "text/event-stream", f"data: {jsontext.dumps(_as_chunk(reply))}\n\ndata: [DONE]\n\n")
        return self._send(200, "application/json", jsontext.dumps(reply | {"object": "chat.completion"}))

    def _refuse(self) -> None:
        error = {"error": {"message": _ONLY_CHAT, "type": "invalid_request_error"}}
        self._send(400, "application/json", jsontext.dumps(error))

    def _send(self, status: int, media_type: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_: Any) -> None:
        """Keep requests out of the terminal, which shows the demo's password."""


def _as_chunk(reply: dict[str, Any]) -> dict[str, Any]:
    """Give a whole reply as the one chunk of a stream."""
    [choice] = reply["choices"]
    delta = choice.pop("message")
    for index, call in enumerate(delta.get("tool_calls", [])):
        call["index"] = index
    return reply | {"object": "chat.completion.chunk", "choices": [choice | {"delta": delta}]}
