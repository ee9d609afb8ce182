import base64
import io
import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from PIL import Image

from loops import Budget
from loops.actions import limits, pictures
from loops.audit.verify import verify
from loops.models import Picture, TeamUsage
from tests.support.bank import refund_call
from tests.support.provider import propose


def drawn(kind="PNG", size=(40, 30), **options):
    file = io.BytesIO()
    Image.effect_noise(size, 60).convert("RGB").save(file, kind, **options)
    return file.getvalue()


PNG = drawn()


def attached(data=PNG, media_type="image/png", name="crack.png"):
    return {"name": name, "media_type": media_type, "data": base64.encodebytes(data).decode()}


def post(client, path, **body):
    return client.post(f"/api/v1{path}", json.dumps(body), "application/json")


def start(engine, *attachments, prompt="Look."):
    reply = post(
        engine.api("operator", teams=["billing"]), "/tasks", agent="shop", prompt=prompt, attachments=attachments
    )
    engine.work()
    return reply


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF"])
def test_a_picture_comes_back_whole_and_only_to_those_who_may_read_the_task(engine, bank, kind):
    engine.serve(*bank.tools, team="billing")
    data, media_type = drawn(kind), f"image/{kind.lower()}"
    [listed] = start(engine, attached(data, media_type), prompt="").json()["messages"][0]["attachments"]
    assert (listed["name"], listed["media_type"], listed["size"]) == ("crack.png", media_type, len(data))
    served = engine.api("operator").get(listed["url"])
    assert (served.content, served["Content-Type"], served["X-Content-Type-Options"]) == (data, media_type, "nosniff")
    assert engine.api("outsider", "operator").get(listed["url"]).status_code == 404


def declaring(side):
    """A lossless WebP of one colour, whose header says that it is this large."""
    file = io.BytesIO()
    Image.new("RGB", (1, 1)).save(file, "WEBP", lossless=True)
    size = (side - 1 | side - 1 << 14).to_bytes(4, "little")
    return file.getvalue()[:21] + size + file.getvalue()[25:]


BAD = {
    "9,000,000 pixels, which is the limit for a WebP": [attached(declaring(7000), "image/webp")],
    "more than 100 scans": [attached(drawn("JPEG", progressive=True) + b"\xff\xda" * 100, "image/jpeg")],
    "is no PNG": [attached(b"<svg/>")],
    "or GIF picture": [attached(drawn("BMP"), "image/bmp")],
    "damaged": [attached(drawn("JPEG")[:-200], "image/jpeg")],
    "is image/png": [attached(media_type="text/html")],
    "base64": [attached() | {"data": "not base64!"}],
    "needs a name": [attached(name=" ")],
    "may have 8": [attached()] * 9,
    "pixels": [attached(drawn(size=(101, 100)))],
}


@pytest.mark.parametrize("cause", BAD)
def test_what_is_no_picture_is_refused_with_its_cause(engine, bank, monkeypatch, cause):
    monkeypatch.setitem(pictures.MOST_PIXELS, "PNG", 10_000)
    refused = start(engine, *BAD[cause])
    assert (refused.status_code, cause in refused.json()["detail"], Picture.objects.count()) == (422, True, 0)


def test_a_model_that_sees_gets_it_in_every_request_and_in_a_fork(engine, provider, bank):
    engine.serve(*bank.tools, model={"vision": True}, budget=Budget(history_bytes=len(PNG)))
    task = start(engine, attached(), attached(name="again.png")).json()["id"]
    post(engine.api("operator"), f"/tasks/{task}/messages", content="And now?")
    engine.work()
    assert post(engine.api("developer"), f"/tasks/{task}/forks", round=1).status_code == 201
    engine.work()
    assert [json.dumps(request).count(base64.b64encode(PNG).decode()) for request in provider.requests] == [2, 2, 2]
    assert (Picture.objects.count(), verify().problems) == (2, [])


def test_the_approver_sees_a_picture_that_the_task_page_sent_meanwhile(engine, bank):
    task = engine.run(propose(refund_call()))
    form = {"content": "", "if_busy": "queue", "attachments": SimpleUploadedFile("<b>.jpg", PNG, "image/jpeg")}
    assert engine.client("operator").post(f"/tasks/{task.pk}/follow-up/", form).status_code == 302
    address, approver = f"/tasks/{task.pk}/messages/{task.messages.last().pk}/pictures/1/", engine.client("approver")
    for page in (f"/approvals/{task.operations.get().pk}/", f"/tasks/{task.pk}/"):
        text = approver.get(page).text
        assert (f'<img src="{address}"' in text, "&lt;b&gt;.jpg" in text) == (True, True)
    assert approver.get(address)["Content-Type"] == "image/png"


def test_pictures_count_towards_a_teams_storage(engine, bank, settings):
    settings.TEAM_STORED_BYTES = len(PNG) + 1000
    assert [start(engine, attached()).status_code for _ in range(2)] == [201, 413]
    limits.measure_storage()
    assert TeamUsage.objects.get().stored_bytes > len(PNG)


@pytest.mark.parametrize("tamper", [lambda rows: rows.update(data=drawn("GIF")), lambda rows: rows.delete()])
def test_verify_notices_another_picture_or_none(engine, bank, tamper):
    start(engine, attached())
    tamper(Picture.objects.all())
    assert ["picture" in problem for problem in verify().problems] == [True]


def test_a_picture_is_exported_and_erased(engine, bank):
    task, admin = start(engine, attached()).json(), engine.api("admin")
    [exported] = admin.get(f"/api/v1/tasks/{task['id']}/content").json()["tasks"][0]["transcript"][0]["attachments"]
    assert base64.b64decode(exported["data"]) == PNG
    assert post(admin, f"/tasks/{task['id']}/erase").json()["erased"] == 1
    operator = engine.api("operator")
    assert operator.get(task["messages"][0]["attachments"][0]["url"]).status_code == 404
    assert "crack" not in operator.get(f"/api/v1/tasks/{task['id']}").text
    assert (Picture.objects.count(), verify().problems) == (0, [])
