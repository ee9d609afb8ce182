"""Check, store and hand out the pictures that people attach."""

import io
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from loops.actions import access, limits
from loops.actions.errors import Invalid, NotFound
from loops.core import locations
from loops.models import Actor, Message, Picture, Task
from loops.models.pictures import Attachment, digest_of, listed

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

MOST_PICTURES = 8
# A few bytes can declare a huge picture, so each format is held to about 150 MB of memory while it is decoded. An
# ordinary JPEG is read at a fraction of its size, and WebP's decoder keeps four copies.
MOST_PIXELS = {
    "JPEG": 50_000_000,
    "progressive JPEG": 25_000_000,
    "PNG": 25_000_000,
    "GIF": 25_000_000,
    "WebP": 9_000_000,
}
MOST_SCANS = 100  # Of a progressive JPEG. Each is a pass over all its pixels, and a usual one has ten.
_START_OF_SCAN = b"\xff\xda"
_decoding = threading.Lock()  # One at a time, so that many requests take no more memory than one.
MAX_NAME = 255
# By Pillow's names. A phone's JPEG with a second image in it is an MPO.
MEDIA_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg", "MPO": "image/jpeg", "WEBP": "image/webp", "GIF": "image/gif"}


@dataclass(frozen=True)
class Upload:
    name: str
    data: bytes
    media_type: str | None = None  # What its sender says that it is, if they say.

    @cached_property
    def kept(self) -> bytes:
        """What is stored of it. Ask only once it is known to be a picture of a bearable size."""
        with _decoding:
            return locations.without_location(self.data)


def checked(uploads: Sequence[Upload]) -> str:
    """Check the pictures, and return their message's list. This decodes each, so do it before any transaction."""
    if len(uploads) > MOST_PICTURES:
        raise _invalid(f"A message may have {MOST_PICTURES} pictures, and this has {len(uploads)}.")
    return listed(map(_attachment, uploads))


def store(message: Message, uploads: Sequence[Upload]) -> None:
    pairs = zip(message.attached, uploads, strict=True)
    rows = [Picture(task=message.task, digest=attachment.digest, data=upload.kept) for attachment, upload in pairs]
    Picture.objects.bulk_create(rows, ignore_conflicts=True)


def copy(messages: Sequence[Message], into: Task) -> None:
    """Give a fork the pictures of these messages, which it has copied."""
    attached = {each.digest: (each.size, message.task) for message in messages for each in message.attached}
    if attached:
        limits.admit_bytes(into.team, sum(size for size, _ in attached.values()))
    for digest, (_, source) in attached.items():
        Picture.objects.create(task=into, digest=digest, data=source.pictures.get(digest=digest).data)


def find(actor: Actor, task_id: str, message_id: int, number: int) -> tuple[Attachment, bytes]:
    """Return a picture's description and its bytes. `number` counts a message's pictures from 1."""
    task = access.find_task(actor, task_id)
    message = task.messages.filter(pk=message_id).defer("text").first()
    attachment = dict(enumerate(message.attached, 1)).get(number) if message else None
    picture = task.pictures.filter(digest=attachment.digest).first() if attachment else None
    if attachment is None or picture is None:
        raise NotFound("There is no such picture.")
    return attachment, bytes(picture.data)


def _attachment(upload: Upload) -> Attachment:
    if not upload.name.strip() or len(upload.name) > MAX_NAME:
        raise _invalid(f"A picture needs a name of 1 to {MAX_NAME} characters.")
    media_type = _media_type(upload)
    if upload.media_type is not None and upload.media_type.lower() != media_type:
        raise _invalid(f"{upload.name!r} is {media_type}, but its media_type is {upload.media_type[:80]!r}.")
    return Attachment(upload.name, media_type, len(upload.kept), digest_of(upload.kept))


def _media_type(upload: Upload) -> str:
    """Decode the picture to learn its type. A provider refuses a damaged one, and then every later request too."""
    from PIL import Image  # It is slow to import, and most commands see no picture.

    try:
        with _decoding, Image.open(io.BytesIO(upload.data), formats=locations.FORMATS) as image:
            _require_cheap_to_decode(upload, image)
            image.draft(None, (64, 64))
            image.load()
            return MEDIA_TYPES[str(image.format)]
    except Invalid:
        raise
    except Image.DecompressionBombError:
        raise _invalid(f"{upload.name!r} has more than {max(MOST_PIXELS.values()):,} pixels.") from None
    except Exception:  # Each decoder has errors of its own.
        raise _invalid(f"{upload.name!r} is no PNG, JPEG, WebP or GIF picture, or it is damaged.") from None


def _require_cheap_to_decode(upload: Upload, image: "ImageFile") -> None:
    kind = {"MPO": "JPEG", "WEBP": "WebP"}.get(str(image.format), str(image.format))
    if kind == "JPEG" and image.info.get("progressive"):
        kind = "progressive JPEG"
        if upload.data.count(_START_OF_SCAN) > MOST_SCANS:
            raise _invalid(f"{upload.name!r} is a progressive JPEG with more than {MOST_SCANS} scans. Save it anew.")
    if image.width * image.height > MOST_PIXELS[kind]:
        raise _invalid(f"{upload.name!r} has more than {MOST_PIXELS[kind]:,} pixels, which is the limit for a {kind}.")


def _invalid(problem: str) -> Invalid:
    return Invalid(problem, fields={"attachments": problem})
