"""Remove the location that a phone writes into every photo, before the picture is stored."""

import base64
import binascii
import io
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ["PNG", "JPEG", "WEBP", "GIF"]
LEFT_OUT = "(a picture that gave its location is left out here)"
_GPS, _ORIENTATION = 0x8825, 0x0112
_PLACES = {2, 4, 20, 22, 28}  # Latitude and longitude, those of what is shown, and the area's name.
_PLACE_IN_XMP = re.compile(rb"GPS(?:Dest)?L(?:at|ong)itude|LocationCreated|photoshop:City")
# How a JPEG begins in both alphabets, then a PNG, a WebP, a TIFF in both byte orders, and a HEIC or AVIF.
_BASE64_STARTS = ("/9j/", "_9j_", "iVBORw0KGgo", "UklGR", "SUkqA", "TU0AK", "GZ0eXB")
# A HEIC or AVIF has the length of its header in front of its mark.
_IN_BASE64 = re.compile(rf"(?:AAA..GZ0eXB|{'|'.join(_BASE64_STARTS)})[A-Za-z0-9+/_-]{{100,}}+=*")


def without_location(data: bytes) -> bytes:
    """Save a picture that gives its location anew, with only its colours and rotation. Any other keeps its bytes.

    This decodes it, so check its size first. Of an animation, only the first frame is then kept.
    """
    from PIL import Image, JpegImagePlugin  # Pillow is slow to import, and most commands see no picture.

    with Image.open(io.BytesIO(data), formats=FORMATS) as image:
        if image.format == "PNG":
            image.load()  # Its metadata may follow its pixels.
        if not _gives_location(image, data):
            return data
        options: dict[str, Any] = {"icc_profile": image.info.get("icc_profile"), "exif": _only_rotation(image)}
        if isinstance(image, JpegImagePlugin.JpegImageFile):  # With its own tables, a JPEG loses next to nothing.
            options |= {"format": "JPEG", "qtables": image.quantization}
            options["subsampling"] = JpegImagePlugin.get_sampling(image)
        else:
            options |= {"format": image.format, "quality": 90}
        image.info = {key: value for key, value in image.info.items() if key == "transparency"}
        saved = io.BytesIO()
        image.save(saved, **options)
    return saved.getvalue()


def without_located_pictures(text: str) -> str:
    """Replace each picture in base64 that gives its location, in another program's text. We never show those."""
    # Every picture's header has zeros in a row, and looking for those alone is quickest.
    if "AAA" not in text or not any(start in text for start in _BASE64_STARTS):
        return text
    return _IN_BASE64.sub(lambda found: LEFT_OUT if _is_located(found[0]) else found[0], text)


def _is_located(encoded: str) -> bool:
    """Whether a picture in base64 gives its location. Only its metadata is read, since it may be of any size."""
    from PIL import Image

    encoded = encoded.replace("-", "+").replace("_", "/")  # Google's libraries write the alphabet that suits a URL.
    try:
        data = base64.b64decode(encoded[: len(encoded) // 4 * 4])  # A limit on a span's length may have cut it.
        with Image.open(io.BytesIO(data), formats=[*FORMATS, "TIFF"]) as image:
            has_unread_metadata = image.format == "PNG" and b"eXIf" in data and "exif" not in image.info
            return has_unread_metadata or _gives_location(image, data)
    except (binascii.Error, OSError, ValueError, Image.DecompressionBombError):
        # We cannot read it, as with any HEIC, so whatever metadata it has may give a location.
        return "RXhpZg" in encoded or "V4aWY" in encoded or "FeGlm" in encoded  # "Exif", in base64's three alignments.


def _gives_location(image: "Image", data: bytes) -> bool:
    xmp = image.info.get("xmp") or b""  # In a PNG it may be compressed.
    if _PLACE_IN_XMP.search(data) or _PLACE_IN_XMP.search(xmp if isinstance(xmp, bytes) else xmp.encode()):
        return True
    try:
        return not _PLACES.isdisjoint(_exif_of(image).get_ifd(_GPS))
    except Exception:  # Metadata that we cannot read may still tell another reader where it was.
        return True


def _only_rotation(image: "Image") -> bytes:
    from PIL import Image

    kept = Image.Exif()
    try:
        kept[_ORIENTATION] = int(_exif_of(image).get(_ORIENTATION, 1))
        return kept.tobytes()
    except Exception:  # Pillow has errors of many kinds for damaged metadata.
        return b""


def _exif_of(image: "Image") -> Any:
    """A PNG's own `getexif` would decode all its pixels to look behind them."""
    from PIL import Image

    return Image.Image.getexif(image)
