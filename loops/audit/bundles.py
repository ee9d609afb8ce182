"""Write and check bundles: a stretch of the log as JSON Lines, under a signed seal. None of this needs a database."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from loops.audit.chain import canonical, keyed, sha256, stamp
from loops.audit.signatures import SignedApprovals
from loops.audit.signing import Checkpoint, Seal, Unverified
from loops.core.decoding import open_text

FORMAT = "countersign bundle 1"
LONGEST_LINE = 4_000_000


def sealed(header: dict[str, Any], lines: Iterable[str], end: tuple[int, str], key: Ed25519PrivateKey) -> Iterator[str]:
    """Yield a bundle: its header, these lines, and a seal that signs them all.

    `end` is the number and the stored digest of the last entry. The digest is not worked out again, so an entry that
    was altered still shows.
    """
    whole = hashlib.sha256()
    first_line = canonical({"format": FORMAT, **header})
    for line in itertools.chain([first_line], lines):
        whole.update(f"{line}\n".encode())
        yield f"{line}\n"
    seal = Seal(header["log"], *end, str(stamp(datetime.now(UTC))), whole.hexdigest())
    yield f"{canonical(seal.signed(key))}\n"


@dataclass
class Reading:
    """A bundle, as far as it has been read."""

    log: str
    first: int
    length: int
    head: str
    signed: SignedApprovals
    sensitive_previews: int | None = None  # As the header says. The first release's does not.
    decisions: int = 0
    previews: int = 0
    last: dict[str, Any] = field(default_factory=dict)  # The entry that was read last.
    sealed_at: str = ""

    def follow(self, line: str, value: dict[str, Any]) -> None:
        """Take in the next line, which is an entry or else discloses content of the entry before it."""
        if value.keys() & {"shown", "amount", "service_reference"}:
            self._check_disclosure(value, self.last["facts"])
            if "shown" in value and self.last["kind"] == "decision":
                self.previews += 1
            return
        if value["number"] != self.length + 1:
            raise Unverified(f"Entry {self.length + 1} is missing or out of place.")
        if value["previous"] != self.head:
            raise Unverified(f"Entry {self.length} was altered, or else the link to it in entry {self.length + 1}.")
        self.length += 1
        self.head = sha256(line)
        self.last = value
        if value["kind"] == "decision":
            self.decisions += 1
        if self.signed.is_concerned(value["operation"], line):
            entry = (value[name] for name in ("number", "time", "kind", "actor", "operation", "facts"))
            if problems := list(self.signed.follow(*entry)):
                raise Unverified(problems[0])

    def _check_disclosure(self, value: dict[str, Any], logged: dict[str, Any]) -> None:
        if "shown" in value and keyed(value["key"], value["shown"]) != logged.get("preview"):
            raise Unverified(f"The preview after entry {self.length} is not the one that was logged.")
        if "notes" in value and keyed(value["notes_key"], value["notes"]) != logged.get("notes"):
            raise Unverified(f"The notes after entry {self.length} are not those that were logged.")
        if "amount" in value:
            amount = keyed(value["amount_key"], f"{value['amount']} {value['currency']}")
            if amount != logged.get("amount_digest"):
                raise Unverified(f"The amount after entry {self.length} is not the one that was logged.")
        if "service_reference" in value:
            reference = keyed(value["reference_key"], value["service_reference"])
            if reference != logged.get("reference_digest"):
                raise Unverified(f"The reference after entry {self.length} is not the one that was logged.")

    def close(self, seal: Seal, lines: str) -> None:
        if seal.length != self.length:
            raise Unverified(f"It was sealed at entry {seal.length}, and ends at entry {self.length}.")
        if seal.head != self.head:
            raise Unverified(f"Entry {self.length} is not the one that was sealed.")
        if (seal.log, seal.lines) != (self.log, lines):
            raise Unverified("Its header or its previews were changed after it was sealed.")
        self.sealed_at = seal.time


def check(path: Path, key: Ed25519PublicKey, checkpoint: Checkpoint | None = None) -> Reading:
    try:
        with path.open("rb") as file:
            text = open_text(file, errors="replace")
            reading = _check_lines(iter(lambda: text.readline(LONGEST_LINE), ""), key, checkpoint)
    except OSError as error:
        raise Unverified(f"{path}: {error.strerror}.") from None
    except Unverified as error:
        raise Unverified(f"{path}: {error}") from None
    if checkpoint and not reading.first - 1 <= checkpoint.length <= reading.length:
        span = f"entries {reading.first} to {reading.length}"
        raise Unverified(f"{path}: It holds {span}, so a checkpoint at entry {checkpoint.length} cannot vouch for it.")
    return reading


def _check_lines(lines: Iterable[str], key: Ed25519PublicKey, checkpoint: Checkpoint | None) -> Reading:
    reading = None
    whole = hashlib.sha256()
    for number, line in enumerate((line.rstrip("\n") for line in lines), 1):
        if not line.strip():
            continue
        if reading and reading.sealed_at:
            raise Unverified(f"Line {number} comes after the seal.")
        try:
            value = json.loads(line)
            if reading is None:
                reading = _begin(value)
            elif "signature" in value:
                reading.close(Seal.opened(value, key), whole.hexdigest())
            else:
                reading.follow(line, value)
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            raise Unverified(f"Line {number} is not a line of a bundle.") from None
        whole.update(f"{line}\n".encode())
        if checkpoint and checkpoint.log != reading.log:
            raise Unverified("The checkpoint is of another log.")
        if checkpoint and checkpoint.length == reading.length and checkpoint.head != reading.head:
            raise Unverified(f"Entry {reading.length} is not the one that the checkpoint saw.")
    if reading is None:
        raise Unverified("It is empty.")
    if not reading.sealed_at:
        raise Unverified("It has no seal: it was cut short.")
    return reading


def _begin(header: dict[str, Any]) -> Reading:
    if header["format"] != FORMAT:
        raise Unverified(f"It is not in the format {FORMAT!r}.")
    first = header["first"]
    return Reading(
        log=header["log"],
        first=first,
        length=first - 1,
        head=header["previous"],
        signed=SignedApprovals(header["log"], from_the_start=first == 1),
        sensitive_previews=header.get("sensitive_previews"),
    )
