import base64
import io

import pytest
from PIL import Image, ImageChops, PngImagePlugin

from loops.core.locations import LEFT_OUT, without_located_pictures, without_location

GPS, ORIENTATION = 0x8825, 0x0112
PLACE = {1: "N", 2: (52.0, 31.0, 12.0), 3: "E", 4: (13.0, 24.0, 18.0)}
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description exif:GPSLatitude="52,31.2N"/></x:xmpmeta>'


def saved(kind, gps=None, **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ORIENTATION] = 6
    if gps:
        exif[GPS] = gps
    Image.linear_gradient("L").convert("RGB").save(file, kind, exif=exif.tobytes(), **options)
    return file.getvalue()


def compressed_xmp():
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", XMP.decode(), zip=True)
    return notes


LOCATED = {
    **{kind: saved(kind, PLACE) for kind in ("JPEG", "PNG", "WEBP")},
    "two images": saved("MPO", PLACE, save_all=True, append_images=[Image.new("RGB", (8, 8))]),
    "JPEG with XMP": saved("JPEG", xmp=XMP),
    "WEBP with XMP": saved("WEBP", xmp=XMP),
    "PNG with XMP": saved("PNG", pnginfo=compressed_xmp()),
}


@pytest.mark.parametrize("data", LOCATED.values(), ids=LOCATED)
def test_a_picture_loses_its_location_and_looks_the_same(data):
    kept = without_location(data)
    before, after = Image.open(io.BytesIO(data)), Image.open(io.BytesIO(kept))
    assert (dict(after.getexif()), after.info.get("xmp"), b"GPS" in kept) == ({ORIENTATION: 6}, None, False)
    assert after.format == before.format.replace("MPO", "JPEG")
    assert ImageChops.difference(before, after).convert("L").getextrema()[1] <= 6


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF"])
@pytest.mark.parametrize("gps", [None, {0: b"\2\2\0\0"}], ids=["no GPS", "GPS switched off"])
def test_a_picture_with_no_location_keeps_its_bytes(kind, gps):
    data = saved(kind, gps)
    assert without_location(data) == data


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "AVIF"])
def test_a_located_picture_in_another_programs_text_is_left_out(kind):
    def message(data):
        return f'{{"url": "data:image/x;base64,{base64.b64encode(data).decode()}"}}'

    plain = io.BytesIO()
    Image.linear_gradient("L").convert("RGB").save(plain, kind)
    assert without_located_pictures(message(plain.getvalue())) == message(plain.getvalue())
    assert without_located_pictures(message(saved(kind, PLACE))) == f'{{"url": "data:image/x;base64,{LEFT_OUT}"}}'
