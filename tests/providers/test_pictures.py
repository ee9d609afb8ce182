import base64
import io
import json
import random

import pytest
from PIL import Image

from loops.actions.pictures import Upload
from loops.core.completion import Picture, UserTurn
from loops.providers import Conversation, Model
from loops.providers.pictures import MOST_BYTES, sendable_picture
from tests.support.bank import refund_call
from tests.support.office import words
from tests.support.provider import propose


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def sent(data):
    return Image.open(io.BytesIO(base64.b64decode(sendable_picture("image/png", data).data)))


def test_a_picture_within_the_limits_keeps_its_bytes():
    data = saved(Image.new("RGB", (2000, 30)))
    assert sendable_picture("image/png", data) == Picture("image/png", base64.b64encode(data).decode())


@pytest.mark.parametrize(
    "mode, colour, kind, grey",
    [
        ("RGB", (128, 128, 128), "JPEG", 128),
        ("CMYK", (0, 0, 0, 127), "JPEG", 128),
        ("RGBA", (0, 0, 0, 0), "PNG", 255),
        ("I;16", 32768, "PNG", 128),
        ("1", 1, "PNG", 255),
        ("L", 128, "GIF", 128),
        ("RGB", (128, 128, 128), "WEBP", 128),
    ],
)
def test_a_long_picture_of_any_kind_is_scaled_and_looks_the_same(mode, colour, kind, grey):
    copy = sent(saved(Image.new(mode, (9000, 90), colour), kind))
    assert (copy.size, copy.convert("L").getpixel((5, 5))) == ((2000, 20), pytest.approx(grey, abs=3))


def test_a_scaled_photo_stands_upright():
    turned = Image.Exif()
    turned[0x0112] = 6
    assert sent(saved(Image.new("RGB", (4000, 100)), "JPEG", exif=turned)).size == (50, 2000)


def test_a_heavy_picture_gets_lighter_and_an_animation_still():
    noise = Image.frombytes("RGB", (1600, 1600), random.Random(1).randbytes(3 * 1600 * 1600))
    assert len(base64.b64decode(sendable_picture("image/jpeg", saved(noise, "JPEG", quality=95)).data)) <= MOST_BYTES
    frames = [Image.new("L", (9, 9), grey) for grey in (0, 255)]
    assert sent(saved(frames[0], "GIF", save_all=True, append_images=frames[1:])).format == "JPEG"


@pytest.mark.parametrize("size, count, shown", [(4, 104, 100), (2_000_000, 11, 9)])
def test_pictures_past_what_a_request_holds_are_only_mentioned(size, count, shown):
    conversation = Conversation(Model("m", profile="anthropic", vision=True), "", [], "")
    conversation.add(UserTurn("Look.", (Picture("image/png", "A" * size),) * count))
    *images, text = json.loads(conversation.body(first=True))["messages"][0]["content"]
    assert len(images) == shown
    assert text["text"].count("cannot see") == conversation.unseen_pictures == count - shown


@pytest.mark.parametrize("vision", [True, False])
def test_people_are_told_when_the_model_could_not_see_a_picture(engine, provider, bank, vision):
    engine.serve(*bank.tools, model={"vision": vision})
    receipt = saved(Image.new("RGB", (90, 9000)))
    task = engine.run(propose(refund_call()), attachments=[Upload("receipt.png", receipt)])
    assert ("data:image/jpeg" in json.dumps(provider.requests), bytes(task.pictures.get().data)) == (vision, receipt)
    for page in (f"/tasks/{task.pk}/", f"/approvals/{task.operations.get().pk}/"):
        assert ("could not see this picture" in words(engine.client("approver").get(page))) is not vision
