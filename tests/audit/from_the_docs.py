"""A verifier of bundles that uses docs/audit-format.md and none of the product's code."""

import hashlib
import hmac
import json
from base64 import urlsafe_b64decode

import cbor2
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_public_key


def verified(bundle: bytes, public_key: bytes):
    """The entries, and the previews by entry number. It raises if the bundle is not whole."""
    first, *body, last = lines = bundle.splitlines()
    header, seal = json.loads(first), json.loads(last)
    message = "".join(f"{seal[name]}\n" for name in ("format", "log", "length", "head", "time", "lines"))
    load_pem_public_key(public_key).verify(bytes.fromhex(seal["signature"]), message.encode())
    assert (header["format"], seal["format"]) == ("countersign bundle 1", "countersign seal 1")
    number, head, entries, previews = header["first"] - 1, header["previous"], [], {}
    for line in body:
        value = json.loads(line)
        if "shown" in value:
            digest = hmac.new(value["key"].encode(), value["shown"].encode(), "sha256").hexdigest()
            assert digest == entries[-1]["facts"]["preview"]
            previews[number] = json.loads(value["shown"])
            if "notes" in value:
                digest = hmac.new(value["notes_key"].encode(), value["notes"].encode(), "sha256").hexdigest()
                assert digest == entries[-1]["facts"]["notes"]
                previews[number]["notes"] = json.loads(value["notes"])
        elif "number" in value:
            assert (value["number"], value["previous"]) == (number + 1, head)
            number, head = number + 1, hashlib.sha256(line).hexdigest()
            entries.append(value)
    assert (seal["log"], seal["length"], seal["head"]) == (header["log"], number, head)
    assert seal["lines"] == hashlib.sha256(b"".join(line + b"\n" for line in lines[:-1])).hexdigest()
    return entries, previews


def books_in(bundle: bytes):
    """The amount, currency and service's reference that a bundle proves, by operation."""
    books, entry = {}, None
    for value in map(json.loads, bundle.splitlines()[1:-1]):
        if "number" in value:
            entry = value
        if "amount" in value:
            text = f"{value['amount']} {value['currency']}"
            digest = hmac.new(value["amount_key"].encode(), text.encode(), "sha256").hexdigest()
            assert digest == entry["facts"]["amount_digest"]
            books.setdefault(entry["operation"], {}).update(amount=value["amount"], currency=value["currency"])
        if "service_reference" in value:
            digest = hmac.new(value["reference_key"].encode(), value["service_reference"].encode(), "sha256")
            assert digest.hexdigest() == entry["facts"]["reference_digest"]
            books.setdefault(entry["operation"], {}).update(service_reference=value["service_reference"])
    return books


def signers_in(bundle: bytes):
    """The operation and the account of each signed approval. It knows only ES256 keys."""
    header, *lines = map(json.loads, bundle.splitlines())
    keys, signers = {}, []
    for entry in (line for line in lines if "number" in line):
        facts = entry["facts"]
        if entry["kind"] == "passkey.add":
            keys[facts["passkey"]] = facts["account"], facts["public_key"]
        elif entry["kind"] == "passkey.remove":
            del keys[facts["passkey"]]
        elif signed := facts.get("signature"):
            parts = ("public_key", "authenticator_data", "client_data", "signature")
            key, data, client_data, signature = (urlsafe_b64decode(signed[name] + "==") for name in parts)
            about = ["countersign approval 1", header["log"], entry["operation"], facts["digest"], entry["actor"]]
            asked = "".join(f"{part}\n" for part in (*about, signed["expires_at"], signed["nonce"]))
            client = json.loads(client_data)
            assert urlsafe_b64decode(client["challenge"] + "==") == hashlib.sha256(asked.encode()).digest()
            assert (client["type"], client["origin"]) == ("webauthn.get", signed["origin"])
            assert data[:32] == hashlib.sha256(signed["host"].encode()).digest() and data[32] & 0x05 == 0x05
            cose = cbor2.loads(key)
            public = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), b"\x04" + cose[-2] + cose[-3])
            public.verify(signature, data + hashlib.sha256(client_data).digest(), ec.ECDSA(SHA256()))
            assert keys[signed["passkey"]] == (entry["actor"], signed["public_key"])
            signers.append((entry["operation"], entry["actor"]))
    return signers
