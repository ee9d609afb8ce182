"""Writing to a task from its page, and what its approver then sees."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from playwright.sync_api import expect

from loops import ToolError
from loops.actions import tasks
from loops.audit.models import Entry
from tests.api.test_pictures import PNG
from tests.support.bank import raises, refund_call
from tests.support.office import words
from tests.support.pages import assert_accessible
from tests.support.provider import answer, propose


def test_the_box_queues_a_picture_adds_a_staff_reply_and_interrupts(engine, provider, bank, live_server, sign_in):
    engine.actor("lee", "operator", "approver")
    task, page = engine.run(propose(refund_call())), sign_in(live_server.url, "lee")

    def send(text, button):
        page.get_by_label("Follow-up message").fill(text)
        with page.expect_navigation():
            page.get_by_role("button", name=button, exact=True).click()

    page.goto(f"/tasks/{task.pk}/")
    page.get_by_label("Pictures").set_input_files({"name": "box.png", "mimeType": "image/png", "buffer": PNG})
    send("I found the parcel.", "Queue")
    send("We are checking.", "Add as staff reply")
    expect(page.get_by_text("The model has not seen it yet.")).to_have_count(2)
    assert_accessible(page)

    page.goto(f"/approvals/{task.operations.get().pk}/")
    expect(page.locator("#unseen blockquote")).to_have_text(["I found the parcel.", "We are checking."])
    expect(page.locator("#unseen img")).to_have_js_property("naturalWidth", 40)
    assert_accessible(page)

    page.goto(f"/tasks/{task.pk}/")
    send("Stop.", "Interrupt")
    provider.script.append(answer("Stopped."))
    assert (engine.work(task).status, task.operations.get().state) == ("completed", "cancelled")
    expect(page.get_by_role("button", name="Send", exact=True)).to_be_visible()
    expect(page.get_by_role("button", name="Interrupt")).to_have_count(0)


def test_the_approver_reads_each_message_once_and_on_the_right_side_of_the_proposal(engine, bank):
    task = engine.run(propose(refund_call()), prompt="It never came.")
    tasks.follow_up(engine.actor("operator"), task.pk, "It has come <now>.", if_busy="queue")
    approver = engine.client("approver")
    shown = words(approver.get(f"/approvals/{task.operations.get().pk}/"))
    assert "when it proposed the write Customer It has come <now>. The conversation Customer It never came." in shown
    assert shown.count("It has come") == 1
    assert "without having seen what was written since" in words(approver.get(f"/tasks/{task.pk}/"))


def test_a_message_that_the_context_hook_refuses_is_handed_back_and_logged(engine, bank):
    engine.serve(*bank.tools, context=lambda user, _: {} if user == "operator" else raises(ToolError("NO", "No."))())
    refused = engine.client("lee", "operator").post(f"/tasks/{engine.run().pk}/follow-up/", {"content": "My words."})
    assert (refused.status_code, "My words.</textarea>" in refused.text) == (403, True)
    assert Entry.objects.filter(kind="access.refused").count() == 1


@pytest.mark.parametrize("field", ["content", "prompt"])
def test_a_message_past_the_teams_storage_is_handed_back(engine, bank, settings, field):
    address = f"/tasks/{engine.run().pk}/follow-up/" if field == "content" else "/tasks/new/"
    settings.TEAM_STORED_BYTES = 100
    form = {"agent": "shop", field: "My words.", "attachments": SimpleUploadedFile("box.png", PNG)}
    refused = engine.client("operator").post(address, form)
    assert (refused.status_code, "My words.</textarea>" in refused.text) == (413, True)
