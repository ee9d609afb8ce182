"""Read the result of an MCP server's tool: its value, its text and its pictures."""

import base64
import re
from contextlib import suppress
from typing import Any

from mcp import types

from loops.core import jsontext
from loops.core.jsontext import exact_json
from loops.core.results import Picture, WithPictures

MOST_PICTURES = 20
MOST_PICTURE_BYTES = 10_000_000  # Of all the pictures in one result.
_PICTURE_TYPE = re.compile(r"image/[A-Za-z0-9.+-]{1,50}")


def text_of(result: types.CallToolResult) -> str:
    return "\n".join(map(_block_text, result.content))


def value_of(result: types.CallToolResult) -> WithPictures:
    """Give the result's structured content, or else its text, with the pictures that are within the limits."""
    pictures: list[Picture] = []
    texts: list[str] = []
    room = MOST_PICTURE_BYTES
    for block in result.content:
        picture = _picture(block)
        if picture and len(pictures) < MOST_PICTURES and len(picture.data) <= room:
            pictures.append(picture)
            room -= len(picture.data)
            texts.append("[picture]")
        else:
            texts.append(_block_text(block))
    data = _data(result)
    return WithPictures("\n".join(texts) if data is None else data, tuple(pictures))


def _data(result: types.CallToolResult) -> Any:
    """Give the result as data if it has that form, so that `sensitive` finds its fields. Otherwise give None."""
    if result.structured_content is not None:
        return exact_json(result.structured_content)
    text = "\n".join(_block_text(block) for block in result.content if not _picture_type(block))
    with suppress(ValueError, ArithmeticError, RecursionError):
        if text.lstrip().startswith(("{", "[")):
            return jsontext.loads(text)
    return None


def _block_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}]({block.uri})"
    content = getattr(block, "resource", block)
    return getattr(content, "text", f"[{getattr(content, 'uri', block.type)} left out]")


def _picture_type(block: types.ContentBlock) -> str:
    """Give the media type of a picture, which may also come as an embedded resource. It is empty for other blocks."""
    content = getattr(block, "resource", block)
    if not isinstance(content, types.ImageContent | types.BlobResourceContents):
        return ""
    media_type = content.mime_type or ""
    return media_type if _PICTURE_TYPE.fullmatch(media_type) else ""


def _picture(block: types.ContentBlock) -> Picture | None:
    if media_type := _picture_type(block):
        content: Any = getattr(block, "resource", block)
        encoded = content.data if isinstance(content, types.ImageContent) else content.blob
        with suppress(ValueError):
            return Picture(media_type, base64.b64decode(encoded))
    return None
