"""The pictures that people attach, and those in tools' results. Their bytes are kept apart, and read only on demand."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from django.db import models

from loops.core import jsontext


class Attachment(NamedTuple):
    """One entry of a message's list."""

    name: str
    media_type: str
    size: int
    digest: str


class Picture(models.Model):
    """The bytes of a picture that a message lists. One that is attached twice in a task is stored once."""

    task = models.ForeignKey("loops.Task", models.CASCADE, related_name="pictures", db_index=False)
    digest = models.CharField(max_length=64)
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "digest"], name="picture_once")]

    def __str__(self) -> str:
        return f"picture {self.pk} of {self.task_id}"


class ResultPicture(models.Model):
    """A picture in the result of a gated call. It is kept only to be passed on to an MCP client."""

    proposal = models.ForeignKey("loops.Proposal", models.CASCADE, related_name="pictures")
    media_type = models.CharField(max_length=64)
    data = models.BinaryField()

    def __str__(self) -> str:
        return f"picture {self.pk} of proposal {self.proposal_id}"


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def listed(attachments: Iterable[Attachment]) -> str:
    entries = [attachment._asdict() for attachment in attachments]
    return jsontext.dumps(entries) if entries else ""


def from_list(text: str) -> list[Attachment]:
    return [Attachment(**entry) for entry in jsontext.loads(text)] if text else []
