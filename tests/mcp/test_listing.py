"""Servers that page their tools or refuse us, played by a few lines of plain HTTP."""

import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from loops.mcp import Server, ServerError

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}


@pytest.fixture
def serve():
    """serve(pages) gives an address. `pages` maps a cursor to its tool's name and the next cursor."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.headers["Authorization"] != "Bearer right":
                return self.answer(401, {"error": "invalid_token"})
            if "id" not in asked:
                return self.answer(202, {})
            return self.answer(200, {"jsonrpc": "2.0", "id": asked["id"], **self.reply(asked)})

        def reply(self, asked):
            if asked["method"] != "tools/list":
                known = asked["method"] == "initialize"
                return {"result": HELLO} if known else {"error": {"code": -32601, "message": "No such method"}}
            if not (page := server.pages.get(asked.get("params", {}).get("cursor"))):
                return {"error": {"code": -32602, "message": "No such cursor"}}
            return {"result": {"tools": [{"name": page[0], "inputSchema": {"type": "object"}}], "nextCursor": page[1]}}

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    def serve(pages):
        server.pages = pages
        return f"http://127.0.0.1:{server.server_port}/mcp"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield serve
        server.shutdown()


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        ({None: ("a", ""), "": ("b", "2"), "2": ("c", None)}, "a, b, c"),
        ({None: ("a", ""), "": ("a", "")}, "a"),
        ({None: ("a", "")}, "a"),
    ],
)
def test_an_empty_cursor_is_followed_once(serve, pages, names):
    server = Server(serve(pages), headers={"Authorization": "Bearer right"})
    with pytest.raises(ValueError, match=f"It has: {names}$"):
        server.read_tool("absent")
    server.close()


def test_a_wrong_token_is_named_as_the_cause(serve):
    server = Server(serve({}), headers={"Authorization": "Bearer wrong"})
    with closing(server), pytest.raises(ServerError, match=r"HTTP 401 Unauthorized\. Check the token") as raised:
        server.read_tool("any")()
    assert "wrong" not in str(raised.value)
