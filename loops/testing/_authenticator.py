"""A passkey in software, which answers as a browser and its device would. The engine checks it like any other."""

import hashlib
import json
import secrets
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256

PRESENT, VERIFIED, _HAS_KEY = 0x01, 0x04, 0x40  # The flags of WebAuthn's authenticator data.


class Authenticator:
    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.flags = PRESENT | VERIFIED
        self._id = secrets.token_bytes(16)
        self._key = ec.generate_private_key(ec.SECP256R1())

    def create(self, options: dict[str, Any]) -> str:
        from webauthn.helpers import encode_cbor  # It is slow to import, and few tests need it.

        point = self._key.public_key().public_numbers()
        # A COSE key of the type EC2, for ES256, on the curve P-256.
        public_key = encode_cbor({1: 2, 3: -7, -1: 1, -2: point.x.to_bytes(32), -3: point.y.to_bytes(32)})
        unknown_model = bytes(16)
        data = self._data(options["rp"]["id"], self.flags | _HAS_KEY)
        data += unknown_model + len(self._id).to_bytes(2) + self._id + public_key
        attestation = encode_cbor({"fmt": "none", "attStmt": {}, "authData": data})
        return self._answer(clientDataJSON=self._client_data("create", options), attestationObject=attestation)

    def sign(self, options: dict[str, Any]) -> str:
        data, client_data = self._data(options["rpId"], self.flags), self._client_data("get", options)
        signature = self._key.sign(data + hashlib.sha256(client_data).digest(), ec.ECDSA(SHA256()))
        return self._answer(clientDataJSON=client_data, authenticatorData=data, signature=signature)

    def _data(self, host: str, flags: int) -> bytes:
        no_count = bytes(4)  # Like a passkey that is synced between devices, it does not count its uses.
        return hashlib.sha256(host.encode()).digest() + bytes([flags]) + no_count

    def _client_data(self, act: str, options: dict[str, Any]) -> bytes:
        return json.dumps(
            {"type": f"webauthn.{act}", "challenge": options["challenge"], "origin": self.origin}
        ).encode()

    def _answer(self, **parts: bytes) -> str:
        from webauthn.helpers import bytes_to_base64url

        own_id = bytes_to_base64url(self._id)
        response = {name: bytes_to_base64url(value) for name, value in parts.items()}
        return json.dumps({"id": own_id, "rawId": own_id, "type": "public-key", "response": response})
