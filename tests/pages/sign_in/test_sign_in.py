from datetime import timedelta

import pytest
from django.template.loader import render_to_string
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from loops import Agent
from loops.actions import accounts, switch
from loops.models import SYSTEM, Operation, WorkerHeartbeat
from loops.providers import ScriptedModel
from loops.runner import agent_registry
from tests.support.bank import Bank, refund_call
from tests.support.pages import words
from tests.support.provider import answer, propose


def sign_in(client, name, password, **fields):
    return client.post("/login/", {"username": name, "password": password, **fields})


@pytest.mark.parametrize(
    ("role", "landing"),
    [
        ("operator", "tasks"),
        ("developer", "tasks"),
        ("approver", "approvals"),
        ("auditor", "audit"),
        ("admin", "accounts"),
    ],
)
def test_each_role_lands_on_its_own_page(engine, client, role, landing):
    engine.actor(role)
    assert sign_in(client, role, engine.PASSWORD).url == "/"
    assert client.get("/").url == reverse(landing)


def test_an_account_with_no_role_is_told_so(engine, client):
    account = accounts.create(SYSTEM, "new", engine.PASSWORD, [], [])
    sign_in(client, account.username, engine.PASSWORD)
    assert "Your account has no role yet" in words(client.get("/"))


def test_five_wrong_passwords_lock_that_name_out_and_no_other(engine, client):
    engine.actor("operator"), engine.actor("auditor")
    assert [sign_in(client, "operator", "wrong").status_code for _ in range(5)] == [200] * 4 + [429]
    assert "locked out for 15 min" in words(sign_in(client, "operator", engine.PASSWORD))
    assert client.get("/tasks/").status_code == 302
    assert sign_in(client, "auditor", engine.PASSWORD).status_code == 302


@pytest.mark.parametrize("name", ["a\0b", "x" * 5000, "", "\u202e", "<b>", "ﷺ" * 100], ids=range(6))
def test_an_odd_name_is_an_ordinary_failure(engine, client, name):
    response = sign_in(client, name, "wrong")
    assert "do not match" in words(response)
    assert "<b>" not in response.text


def test_sign_in_returns_to_the_page_asked_for_but_never_to_another_site(engine, client):
    engine.actor("operator")
    assert client.get("/tasks/?agent=shop").url == "/login/?next=/tasks/%3Fagent%3Dshop"
    assert sign_in(client, "operator", engine.PASSWORD, next="/tasks/?agent=shop").url == "/tasks/?agent=shop"
    assert sign_in(client, "operator", engine.PASSWORD, next="//elsewhere.invalid/").url == "/"


def test_someone_who_is_signed_in_is_not_shown_the_form(engine):
    client = engine.client("operator")
    asked = ("", "/tasks/?agent=shop", "/login/", "//elsewhere.invalid/")
    assert [client.get("/login/", {"next": next_}).url for next_ in asked] == ["/", "/tasks/?agent=shop", "/", "/"]


def test_with_passwords_off_the_right_one_is_refused(engine, client, settings):
    settings.PASSWORD_SIGN_IN = False
    engine.actor("operator")
    assert 'name="password"' not in client.get("/login/").text
    sign_in(client, "operator", engine.PASSWORD)
    assert client.get("/tasks/").status_code == 302


def test_signing_out_takes_a_post_and_then_a_poll_leads_to_sign_in(engine):
    client = engine.client("operator")
    assert client.get("/logout/").status_code == 405
    client.post("/logout/")
    poll = client.get("/banners/", headers={"HX-Request": "true", "HX-Current-URL": "http://testserver/tasks/t_1/"})
    assert poll["HX-Redirect"] == "/login/?next=/tasks/t_1/"
    assert (
        client.post("/tasks/t_1/cancel/", headers={"Referer": "http://testserver/tasks/t_1/"}).url
        == poll["HX-Redirect"]
    )


def test_errors_are_pages_that_say_what_to_do(engine):
    assert "There is no page at this address" in words(engine.client("operator").get("/nowhere/"))
    assert "you need the role operator or developer" in words(engine.client("auditor").get("/tasks/new/"))
    assert "That form is out of date" in words(Client(enforce_csrf_checks=True).post("/login/"))
    assert "ALLOWED_HOSTS" in words(Client().get("/login/", headers={"Host": "elsewhere.invalid"}))
    assert "Something went wrong" in render_to_string("500.html")


def test_banners_say_what_is_unusual(engine):
    client = engine.client("approver")
    assert "No worker is running" in words(client.get("/tasks/"))
    WorkerHeartbeat("one", alive_until=timezone.now() + timedelta(minutes=1)).save()
    assert words(client.get("/banners/")) == ""
    switch.set_paused(SYSTEM, True)
    agent_registry.agents()["offline"] = Agent("offline", model=ScriptedModel(lambda _: answer("Hi.")), tools=[])
    page = words(client.get("/tasks/"))
    assert "Writes are paused" in page
    assert "Scripted offline model" in page


def test_the_count_and_contradictions_reach_only_those_they_concern(engine):
    engine.serve(*Bank().tools, team="billing")
    engine.run(propose(refund_call()), by=engine.actor("operator", teams=["billing"]))
    inside, outside = engine.client("in", "approver", teams=["billing"]), engine.client("out", "approver")
    assert "<title>(1) Tasks" in inside.get("/tasks/").text
    assert "<title>Tasks" in outside.get("/tasks/").text
    Operation.objects.filter(pk=engine.approve(Operation.objects.get(), by="in").pk).update(contradicted=True)
    readers = (inside, engine.client("auditor"), outside, engine.client("operator"))
    assert ["was contradicted" in reader.get("/tasks/").text for reader in readers] == [True, True, False, False]
