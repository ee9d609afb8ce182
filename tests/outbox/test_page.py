import pytest
from django.urls import reverse

from loops.outbox import links
from loops.outbox.models import Delivery
from tests.support.pages import assert_accessible
from tests.support.product import free_port


@pytest.fixture
def troubled(engine, outbox, receiver):
    refusing = f"http://desk:top-secret@{receiver.host}/top-secret?key=top-secret"
    outbox.configure(f"{refusing} *=http://127.0.0.1:{free_port()}/top-secret")
    engine.serve()
    receiver.script = [500]
    engine.run(prompt="A private matter.")
    outbox.send()


def test_only_admins_see_or_retry(engine, troubled):
    other = engine.client("dana", "developer", "approver", "auditor")
    assert other.get("/deliveries/").status_code == other.post("/deliveries/retry/").status_code == 403
    assert engine.client("admin").get("/deliveries/retry/").status_code == 405


def test_the_page_holds_no_secret_and_no_content(engine, troubled):
    text = engine.client("admin").get("/deliveries/?show=problems&before=99999999999999999999²").text
    assert "It answered HTTP 500." in text and "Retry all 2 now" in text
    assert "top-secret" not in text and "private" not in text


def test_older_deliveries_are_a_page_away(engine, troubled):
    first = Delivery.objects.earliest("id")
    Delivery.objects.bulk_create(Delivery(task=first.task, event=first.event, channel="webhook") for _ in range(50))
    admin = engine.client("admin")
    newest = admin.get("/deliveries/")
    assert first.message_id not in newest.text
    assert first.message_id in admin.get(f"/deliveries/?before={newest.context['older']}").text


def test_with_no_address_it_says_what_to_set(engine):
    assert "COUNTERSIGN_WEBHOOK_URLS" in engine.client("admin").get("/deliveries/").text


def test_links_lead_to_the_consoles_pages(settings):
    assert links.to_task("t_1") == settings.PUBLIC_URL + reverse("task", args=["t_1"])
    assert links.to_operation("op_1") == settings.PUBLIC_URL + reverse("operation", args=["op_1"])


def test_an_admin_retries_a_failure_in_the_browser(live_server, engine, outbox, troubled, sign_in):
    page = sign_in(live_server.url, engine.actor("admin").name)
    page.goto("/deliveries/")
    assert_accessible(page)
    page.get_by_role("row").filter(has_text="HTTP 500").get_by_role("button").click()
    assert page.locator(".flash").inner_text() == "Trying 1 delivery again now."
    outbox.send()
    page.reload()
    assert sorted(page.locator("tbody .badge").all_inner_texts()) == ["Delivered", "Retrying"]


def test_what_a_mistyped_host_missed_can_be_sent_to_the_corrected_one(engine, outbox, receiver):
    wrong, right, billing = (
        f"http://127.0.0.1:{free_port()}",
        f"*=http://{receiver.host}",
        f"billing=http://{receiver.host}",
    )
    outbox.configure(wrong)
    engine.serve()
    engine.run()
    outbox.send()
    outbox.configure(f"{right} {billing}")
    admin, failed = engine.client("admin"), Delivery.objects.get()
    for path in ("/deliveries/retry/", f"/deliveries/{failed.pk}/retry/"):
        page = admin.post(path, follow=True).text
        assert "because the address is no longer configured" in page and "Trying" not in page
    assert f"Send to {right}" in page and f"Send to {billing}" not in page and "/retry/" not in page

    def send(gone, new):
        return admin.post("/deliveries/readdress/", {"channel": "webhook", "gone": gone, "new": new}, follow=True)

    assert [send(*pair).status_code for pair in [(wrong, billing), (wrong, wrong), (billing, right)]] == [409] * 3
    assert f"Sending 1 delivery to {right}." in send(wrong, right).text
    outbox.send()
    assert list(Delivery.objects.values_list("message_id", "progress")) == [(failed.message_id, "delivered")]
    assert "no longer configured" not in admin.get("/deliveries/").text
