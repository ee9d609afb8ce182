"""This installation's signing key, and the checkpoints made with it."""

import json
import secrets
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.conf import settings
from django.utils import timezone

from loops.audit import signing
from loops.audit.chain import stamp
from loops.audit.models import Head
from loops.core.keyfile import kept_secret
from loops.models.db import writing


def signing_key() -> Ed25519PrivateKey:
    path = settings.SIGNING_KEY_FILE
    if path is None:
        path = settings.HOME / "signing.key"
        kept_secret(path, signing.new_private_pem)
    return signing.read_private_key(path)


def present_head() -> Head:
    """Return where the log ends. The head's row is created if nothing has been logged yet."""
    if head := Head.objects.filter(pk=1).first():
        return head
    with writing():
        return Head.locked()


def signed(head: Head) -> str:
    checkpoint = signing.Checkpoint(head.log_id, head.length, head.digest, str(stamp(timezone.now())))
    return json.dumps(checkpoint.signed(signing_key()), indent=2) + "\n"


def write_checkpoint(folder: Path) -> None:
    """Write a checkpoint of the log as it stands, unless the folder has one already.

    The file is named after the log's length and head. So workers need not agree on who writes, and no file is replaced.
    """
    head = present_head()
    path = folder / f"checkpoint-{head.length:012}-{head.digest[:12]}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{secrets.token_hex(8)}.draft"
        draft.write_text(signed(head))
        draft.replace(path)


def scheduled() -> list[Path]:
    """Return the checkpoints that workers have written, oldest first."""
    return sorted(settings.CHECKPOINT_FOLDER.glob("checkpoint-*.json")) if settings.CHECKPOINT_FOLDER else []
