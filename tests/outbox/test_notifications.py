import email
import email.policy
import socketserver
import threading
import unicodedata
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loops import Preview
from loops.actions import decisions
from loops.outbox.checks import check_addresses
from loops.outbox.models import Delivery
from loops.outbox.notifications import inert
from tests.support.bank import Bank, raises, refund_call
from tests.support.provider import propose

LOUD = "<!channel> @here <at>Sam</at> *bold* [pay](https://evil.example) ~town-square\n# Approved"


class Mailbox(socketserver.StreamRequestHandler):
    """Enough of SMTP to take a message."""

    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        while (line := self.rfile.readline()) and not line.upper().startswith(b"QUIT"):
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                raw = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.mail.append(email.message_from_bytes(raw, policy=email.policy.default))
            self.wfile.write(b"250 ok\r\n")
        self.wfile.write(b"221 bye\r\n")


@pytest.fixture
def bank(engine, outbox, receiver):
    outbox.configure(notify=f"json://{receiver.host}/hush")
    bank = Bank()
    engine.serve(*bank.tools)
    return bank


def titles(receiver):
    return [post.json()["title"] for post in receiver.posts]


def test_approvers_get_the_summary_and_a_link_and_later_a_reminder(engine, outbox, receiver, bank, settings):
    operation = engine.run(propose(refund_call())).operations.get()
    outbox.send()
    [post] = receiver.posts
    request, expiry, link = post.json()["message"].splitlines()
    assert (request, link) == ("Request: Refund $10 on order A1", f"{settings.PUBLIC_URL}/approvals/{operation.id}/")
    assert expiry.startswith("It expires in 23") and operation.digest not in str(post.body)
    assert Delivery.objects.get(progress="waiting").due_at == operation.expires_at - timedelta(hours=1)
    outbox.hurry()
    assert titles(receiver) == ["Approval needed (shop)", "Approval expires soon (shop)"]


def test_a_request_that_expires_soon_is_recalled_halfway(engine, bank):
    engine.serve(*Bank(expires=1200).tools)
    operation = engine.run(propose(refund_call())).operations.get()
    notice = operation.expires_at - Delivery.objects.get(event="operation.reminder").due_at
    assert timedelta(minutes=9) < notice <= timedelta(minutes=10)


def test_a_notification_carries_the_amount_and_the_reference_as_inert_text(engine, outbox, receiver, bank):
    bank.tools[1].hooks["preview"] = lambda *_: Preview("Refund", amount=1250, currency="EUR")
    engine.run(propose(refund_call()), reference="ZD-4004 @here")
    outbox.send()
    lines = receiver.posts[0].json()["message"].splitlines()
    assert lines[:3] == ["Request: Refund", "Amount: 1,250.00 EUR", "Reference: ZD-4004 ＠here"]


def test_nobody_is_called_to_what_is_already_decided(engine, outbox, receiver, bank):
    engine.approve(engine.run(propose(refund_call())).operations.get())
    outbox.hurry()
    assert not receiver.posts and Delivery.objects.get().progress == "needless"


def test_an_edit_replaces_the_request_and_its_reminder(engine, outbox, receiver, bank):
    operation = engine.run(propose(refund_call())).operations.get()
    decisions.edit(engine.actor("approver"), operation.pk, operation.digest, '{"order_id": "A1", "amount": 7}')
    outbox.hurry()
    assert titles(receiver) == ["Approval needed (shop)", "Approval expires soon (shop)"]
    assert all("Refund $7 " in post.json()["message"] for post in receiver.posts)


def test_an_unknown_outcome_calls_for_a_person(engine, outbox, receiver, bank):
    bank.after_paying = raises(ConnectionError())
    engine.approve(engine.run(propose(refund_call())).operations.get())
    outbox.hurry()
    assert titles(receiver) == ["Outcome unknown (shop)"]


def test_a_customers_text_does_nothing_in_slack_mattermost_or_mail(engine, outbox, receiver, bank, monkeypatch):
    monkeypatch.setattr("apprise.plugins.slack.NotifySlack.webhook_url", f"{receiver.url}/slack")
    with socketserver.TCPServer(("127.0.0.1", 0), Mailbox) as smtp:
        smtp.mail = []
        threading.Thread(target=smtp.serve_forever, args=[0.02], daemon=True).start()
        mail = f"mailto://127.0.0.1:{smtp.server_address[1]}?smtp=127.0.0.1&from=cs@example.com&to=staff@example.com"
        outbox.configure(notify=f"slack://T1AAAAAAA/B1AAAAAAA/{'c' * 24} mmost://{receiver.host}/{'d' * 26} {mail}")
        operation = engine.run(propose(refund_call(order_id=LOUD))).operations.get()
        outbox.send()
        smtp.shutdown()
    slack, mattermost = (post.json() for post in receiver.posts)
    assert smtp.mail[0]["Subject"] == "Approval needed (shop)"
    for text in (slack["attachments"][0]["text"], mattermost["text"], smtp.mail[0].get_body(["plain"]).get_content()):
        assert "＠here" in text and f"/approvals/{operation.id}/" in text
        assert not [active for active in ("<", "&lt;", "@", "*", "](", "evil.example", "~", "#") if active in text]


@given(st.text(st.characters(exclude_categories=[])) | st.text("@<>[]*_`~#&;:/.ab \n\u202e", max_size=400))
def test_any_text_becomes_one_plain_line(text):
    line = inert(text)
    assert len(line) <= 300 and len(line.splitlines()) <= 1 and "://" not in line
    assert not [c for c in line if c in "@<>[]*_`~#|\\" or unicodedata.category(c) in ("Cc", "Cf", "Cs")]


def test_ordinary_words_and_amounts_are_left_alone():
    assert (
        inert("Refund $1,049.50 to Smith & Sons (order A-7): 10:30.")
        == "Refund $1,049.50 to Smith & Sons (order A-7): 10:30."
    )


def test_a_refusal_is_retried_and_told_without_the_address(engine, outbox, receiver, bank, caplog):
    receiver.script = [403, (307, {"Location": f"{receiver.url}/elsewhere"})]
    engine.run(propose(refund_call()))
    Delivery.objects.filter(event="operation.reminder").delete()
    outbox.send()
    assert Delivery.objects.get().problem == "It answered HTTP 403."
    outbox.hurry()
    outbox.hurry()
    assert [post.path for post in receiver.posts] == ["/hush"] * 3
    assert Delivery.objects.get().progress == "delivered" and "hush" not in caplog.text


def test_the_check_names_an_unusable_address_and_an_agent_that_nobody_hears(engine, outbox, bank):
    assert check_addresses() == []
    outbox.configure(notify="legal=nosuchservice://hush")
    unusable, unheard = check_addresses()
    assert unusable.is_serious() and unusable.msg == "Apprise cannot use address 1 (legal=nosuchservice://)."
    assert not unheard.is_serious() and "'shop'" in unheard.msg
