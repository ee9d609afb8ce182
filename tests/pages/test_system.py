from unittest import mock

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.db import OperationalError
from django.test import Client
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from loops.audit.models import Entry
from loops.models import WriteSwitch
from loops.runner.scheduling.sweeper import Sweeper
from tests.support.bank import Bank, order_call, raises, refund_call
from tests.support.provider import call, propose


def scrape():
    text = Client().get("/metrics", headers={"Authorization": "Bearer a-token"}).content.decode()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {" ".join([each.name.removeprefix("countersign_"), *each.labels.values()]): each.value for each in samples}


def test_the_switch_holds_back_an_approved_write_and_is_logged(engine):
    bank, admin = Bank(), engine.client("admin")
    engine.serve(*bank.tools)
    task = engine.run(propose(refund_call()))
    admin.post("/system/pause/")
    assert "already paused" in admin.post("/system/pause/", follow=True).text
    assert engine.approve(task.operations.get()).state == "approved"
    assert "Resuming sends 1 approved write," in admin.get("/system/").text
    assert not bank.ledger
    admin.post("/system/resume/")
    assert engine.hurry(task).status == "completed"
    logged = Entry.objects.filter(kind__startswith="writes.").order_by("number")
    assert [entry.kind for entry in logged] == ["writes.pause", "writes.resume"]


@pytest.mark.parametrize("role", ["operator", "approver", "developer", "auditor"])
def test_only_admins_see_the_page_or_move_the_switch(engine, role):
    client = engine.client(role)
    assert (client.get("/system/").status_code, client.post("/system/pause/").status_code) == (403, 403)
    assert engine.client("admin").get("/system/pause/").status_code == 405
    assert not WriteSwitch.is_paused()


def test_metrics_need_their_token(db, settings):
    assert Client().get("/metrics", headers={"Authorization": "Bearer "}).status_code == 404
    settings.METRICS_TOKEN = "a-token"
    assert Client().get("/metrics").status_code == 401
    assert Client().get("/metrics", headers={"Authorization": "Bearer another"}).status_code == 401


def test_metrics_tell_what_waits_and_how_tasks_ended(engine, settings):
    settings.METRICS_TOKEN = "a-token"
    bank = Bank()
    bank.after_paying = raises(OSError())
    engine.serve(*bank.tools)
    engine.run(propose(order_call(), order_call("A2"), call("made_up", {})))
    engine.run(propose(refund_call()))
    engine.approve(engine.run(propose(refund_call(order_id="A2"))).operations.get())
    engine.start()
    engine.pass_time(100)
    Sweeper().send_heartbeat()
    figures = scrape()
    counts = {"workers": 1, "writes_paused": 0, "operations pending": 1, "operations unknown": 1, "tasks queued": 1}
    counts |= {"recent_stops shop final_answer": 1}
    counts |= {"recent_calls succeeded get_order": 2, "recent_calls refused (unknown)": 1}
    assert {name: figures.get(name) for name in counts} == counts
    assert min(figures["queue_age_seconds shop"], figures["operation_age_seconds unknown"]) >= 100
    engine.pass_time(900)
    assert (scrape()["workers"], [name for name in scrape() if name.startswith("recent")]) == (0, [])


def test_a_lost_database_is_a_503(engine):
    api = engine.api("operator")
    assert api.get("/healthz").status_code == 200
    with mock.patch("django.db.backends.utils.CursorWrapper.execute", side_effect=OperationalError):
        assert api.get("/healthz").status_code == 503
        refused = api.get("/api/v1/tasks")
    assert (refused.status_code, refused["Retry-After"]) == (503, "5")


def test_an_admin_watches_a_worker_arrive_and_pauses_writes(product, sign_in):
    product.env["COUNTERSIGN_AGENTS"] = "loops.demo.agents"
    product.serve("--no-worker")
    product.add_user("demo", "admin")
    page = sign_in(product.url, "demo")
    with page.expect_navigation():
        page.get_by_role("link", name="System").click()
    expect(page.get_by_text("No worker is running.")).to_be_visible()
    product.spawn("worker")
    expect(page.get_by_text("Alive")).to_be_visible(timeout=60_000)
    with page.expect_navigation():
        page.get_by_role("button", name="Pause all writes").click()
    expect(page.get_by_text("Writes are paused.")).to_be_visible()
    assert Axe().run(page).response["violations"] == []
