"""Keep pictures within what providers take.

Every request carries the whole conversation, so one picture that a provider refuses would fail all later requests of
its task. The same limits hold for every provider, and are the lowest of the large ones.
"""

import base64
import io

from loops.core.completion import Picture

# Claude takes 8,000 px, but only 2,000 once a request holds 21 pictures. Models scale down to about this size anyway.
LONGEST_SIDE = 2000
# The eight pictures that one message may have always fit into a request.
MOST_BYTES = 1_500_000
MOST_IN_A_REQUEST = 100  # Claude's limit.
MOST_BASE64_IN_A_REQUEST = 18_000_000  # Gemini takes requests of 20 MB, and Claude of 32.
_JPEG_QUALITY = 85


def sendable_picture(media_type: str, data: bytes) -> Picture:
    """Return the picture as it is if it is within the limits, or else a smaller copy of its first frame."""
    from PIL import Image, ImageOps  # Pillow is slow to import, and most commands see no picture.

    with Image.open(io.BytesIO(data)) as image:
        is_animated_gif = image.format == "GIF" and getattr(image, "is_animated", False)  # OpenAI refuses those.
        if max(image.size) <= LONGEST_SIDE and len(data) <= MOST_BYTES and not is_animated_gif:
            return Picture(media_type, base64.b64encode(data).decode())
        image.draft(None, (LONGEST_SIDE, LONGEST_SIDE))  # A JPEG is then decoded at a fraction of its size.
        upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I"):  # Converting a picture of 16 bits would clip nearly all of it to white.
        upright = upright.point(lambda level: level / 256)
    scaled = upright.convert("RGBA")
    side = LONGEST_SIDE
    while True:
        scaled.thumbnail((side, side))
        on_white = Image.alpha_composite(Image.new("RGBA", scaled.size, "white"), scaled)
        copy = io.BytesIO()
        on_white.convert("RGB").save(copy, "JPEG", quality=_JPEG_QUALITY)
        if copy.tell() <= MOST_BYTES:
            return Picture("image/jpeg", base64.b64encode(copy.getvalue()).decode())
        side = max(scaled.size) * 3 // 4
