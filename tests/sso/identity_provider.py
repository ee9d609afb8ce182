"""An OpenID Connect provider on loopback, which signs in whoever the test names."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa


class IdentityProvider(ThreadingHTTPServer):
    CLIENT_ID, SECRET = "countersign", "the+client/secret%41"

    def __init__(self, redirect_uri):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.redirect_uri = f"http://127.0.0.1:{self.server_port}", redirect_uri
        self.key, self.codes = rsa.generate_private_key(65537, 2048), {}
        self.expect()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def expect(self, token=None, info=None, broken=None, **claims):
        """`token` and `info` go only into the ID token or the user info. `broken` is a path that answers 500."""
        self.claims, self.token, self.info, self.broken = claims, token or {}, info or {}, broken

    def authorize(self, asked):
        assert (asked["client_id"], asked["redirect_uri"]) == (self.CLIENT_ID, self.redirect_uri)
        assert "openid" in asked["scope"].split() and asked["code_challenge_method"] == "S256"
        code = secrets.token_hex()
        self.codes[code] = asked["code_challenge"]
        outcome = {"code": code} if self.claims else {"error": "access_denied"}
        return f"{self.redirect_uri}?{urlencode({'state': asked['state'], **outcome})}"

    def redeem(self, form):
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=").decode()
        assert (form["client_secret"], form["redirect_uri"]) == (self.SECRET, self.redirect_uri)
        assert self.codes.pop(form["code"]) == proof
        claims = {"iss": self.url, "aud": self.CLIENT_ID, "exp": int(time.time()) + 60, **self.claims, **self.token}
        id_token = jwt.encode(claims, self.key, "RS256", {"kid": "1"})
        return {"access_token": secrets.token_hex(), "token_type": "Bearer", "id_token": id_token}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, asked = self.server, urlsplit(self.path)
        if asked.path == "/authorize":
            return self._send({}, 302, Location=provider.authorize(dict(parse_qsl(asked.query))))
        endpoints = {"authorization_endpoint": "/authorize", "token_endpoint": "/token", "issuer": ""}
        endpoints |= {"userinfo_endpoint": "/userinfo", "jwks_uri": "/keys"}
        documents = {
            "/.well-known/openid-configuration": {name: provider.url + path for name, path in endpoints.items()},
            "/userinfo": provider.claims | provider.info,
            "/keys": {"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(provider.key.public_key(), True) | {"kid": "1"}]},
        }
        return self._send(documents[asked.path])

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.server.client_auth = "client_secret_post" if "client_secret" in form else "client_secret_basic"
        if basic := self.headers.get("Authorization", "").removeprefix("Basic "):
            form["client_id"], form["client_secret"] = map(unquote_plus, base64.b64decode(basic).decode().split(":"))
        self._send(self.server.redeem(form))

    def _send(self, document, status=200, **headers):
        self.send_response(500 if self.path == self.server.broken else status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass
