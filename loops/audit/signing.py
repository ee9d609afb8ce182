"""Signed statements about the log: checkpoints, and the seals of bundles. None of this needs a database."""

import json
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from loops.core.decoding import text_of

_LONGEST_FILE = 65_536


class Unverified(Exception):
    """Why a key, checkpoint or bundle is of no use, in words for the auditor."""


@dataclass(frozen=True)
class Checkpoint:
    """The log had this length and this head at this time."""

    FORMAT: ClassVar[str] = "countersign checkpoint 1"

    log: str
    length: int
    head: str
    time: str

    def signed(self, key: Ed25519PrivateKey) -> dict[str, Any]:
        proof = {"key": key_id(key.public_key()), "signature": key.sign(self._message()).hex()}
        return {"format": self.FORMAT, **asdict(self), **proof}

    @classmethod
    def opened(cls, document: Any, key: Ed25519PublicKey | None) -> Self:
        """Read a signed document, and check its signature. Raise Unverified if it is not what `key` signed.

        Without a key, the signature is checked against the key that the document names, which does not prove who signed
        it.
        """
        try:
            statement = cls(**{field.name: document[field.name] for field in fields(cls)})
            well_typed = all(type(document[field.name]) is field.type for field in fields(cls))
            if document["format"] != cls.FORMAT or not well_typed:
                raise ValueError
            signer = Ed25519PublicKey.from_public_bytes(bytes.fromhex(document["key"]))
            if key and key != signer:
                raise Unverified(f"It was signed with the key {key_id(signer)}, not with {key_id(key)}.")
            signer.verify(bytes.fromhex(document["signature"]), statement._message())
        except (KeyError, TypeError, ValueError):
            raise Unverified(f"It is not in the format {cls.FORMAT!r}.") from None
        except InvalidSignature:
            raise Unverified("Its signature does not match: it was changed after it was signed.") from None
        return statement

    def _message(self) -> bytes:
        return "".join(f"{value}\n" for value in (self.FORMAT, *astuple(self))).encode()


@dataclass(frozen=True)
class Seal(Checkpoint):
    """The last line of a bundle. Its length and head are those at the bundle's last entry."""

    FORMAT: ClassVar[str] = "countersign seal 1"

    lines: str  # The SHA-256 of all the lines above it.


def key_id(key: Ed25519PublicKey) -> str:
    return key.public_bytes_raw().hex()


def public_pem(key: Ed25519PublicKey) -> str:
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def new_private_pem() -> str:
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return Ed25519PrivateKey.generate().private_bytes(pem, pkcs8, serialization.NoEncryption()).decode()


def read_private_key(path: Path) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(_read(path).encode(), None)
        if isinstance(key, Ed25519PrivateKey):
            return key
    except (TypeError, ValueError, UnsupportedAlgorithm):
        pass
    raise Unverified(f"{path}: This is not an Ed25519 private key in PEM, without a passphrase.")


def read_public_key(path: Path) -> Ed25519PublicKey:
    try:
        public_key = serialization.load_pem_public_key(_read(path).encode())
        if isinstance(public_key, Ed25519PublicKey):
            return public_key
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise Unverified(f"{path}: This is not an Ed25519 public key in PEM.")


def read_checkpoint(path: Path, key: Ed25519PublicKey | None) -> tuple[Checkpoint, str]:
    """The checkpoint, and the id of the key that signed it."""
    try:
        document = json.loads(_read(path))
    except (ValueError, RecursionError):
        raise Unverified(f"{path}: This is not a checkpoint, which is one JSON object.") from None
    try:
        return Checkpoint.opened(document, key), document["key"]
    except Unverified as error:
        raise Unverified(f"{path}: {error}") from None


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_LONGEST_FILE)
    except OSError as error:
        raise Unverified(f"{path}: {error.strerror}.") from None
    return text_of(data)
