"""Accounts, through their pages."""

import re

import pytest
from django.test import Client
from django.urls import reverse

from loops import Approvers
from loops.actions import accounts
from loops.audit.models import Entry
from loops.audit.verify import verify
from loops.models import SYSTEM, Account
from tests.support.bank import refund_call
from tests.support.provider import propose

NEW = "another-long-password"


def logged(prefix):
    return [
        (e.kind, e.actor, e.said.get("account")) for e in Entry.objects.filter(kind__startswith=prefix).order_by("pk")
    ]


def signs_in(name, password):
    return Client().post("/login/", {"username": name, "password": password}).status_code == 302


@pytest.fixture
def manage(engine):
    client = engine.client("admin")
    return lambda name, action, /, **form: client.post(
        reverse("account", args=[Account.objects.get(username=name).pk]), {"action": action, **form}
    )


def test_an_admin_makes_and_changes_an_account_on_the_record(engine, manage):
    client, form = engine.client("admin"), {"username": "sam", "roles": ["approver"], "teams": "b, a"}
    assert "too short" in client.post(reverse("new_account"), form | {"password": "short"}).text
    assert client.post(reverse("new_account"), form | {"password": NEW}).status_code == 302
    assert "is taken" in client.post(reverse("new_account"), form).text
    assert manage("sam", "access", roles=["operator"], teams="a/b").status_code == 422
    for _ in range(2):
        manage("sam", "access", roles=["operator"], teams="a")
    assert logged("account")[1:] == [("account.create", "admin", "sam"), ("account.access", "admin", "sam")]
    assert Account.objects.values_list("roles", "teams").get(username="sam") == (["operator"], ["a"])
    assert (signs_in("sam", NEW), verify().problems) == (True, [])


@pytest.mark.parametrize("action", ["access", "deactivate", "reset"])
def test_admins_cannot_change_themselves(manage, action):
    before = Account.objects.values().get()
    assert manage("admin", action, roles=["admin", "approver"], password=NEW).status_code == 403
    assert (Account.objects.values().get(), len(logged("access.refused"))) == (before, 1)


def test_deactivation_ends_sessions_and_tokens_for_good(engine, manage):
    used, idle, api = engine.client("operator"), engine.client("operator"), engine.api("operator")
    assert (used.get("/password/").status_code, api.get("/api/v1/operations").status_code) == (200, 200)
    manage("operator", "deactivate")
    assert (used.get("/password/").status_code, api.get("/api/v1/operations").status_code) == (302, 401)
    assert manage("operator", "token", name="x", days="30").status_code == 409
    manage("operator", "reactivate")
    assert (idle.get("/password/").status_code, api.get("/api/v1/operations").status_code) == (302, 401)
    assert (signs_in("operator", engine.PASSWORD), verify().problems) == (True, [])


def test_a_deciding_token_from_an_admin_is_seen_by_its_owner_and_the_auditor(engine, bank, manage):
    owner, auditor = engine.client("sam", "approver"), engine.client("auditor")
    secret = re.search(r"cs_[\w-]+", manage("sam", "token", name="helpdesk", days="30", may_decide="on").text)[0]
    api = Client(headers={"Authorization": f"Bearer {secret}"})
    operation = engine.run(propose(refund_call())).operations.get()
    api.post(f"/api/v1/operations/{operation.pk}/approve", {"digest": operation.digest}, "application/json")
    assert "The admin admin issued this token" in auditor.get(reverse("receipt", args=[operation.pk])).text
    assert "which may decide" in auditor.get(reverse("audit_roles")).text
    assert "issued by admin" in owner.get("/password/").text
    revoke = {"action": "revoke", "token": engine.actor("sam").account.tokens.get().pk}
    assert auditor.post("/password/", revoke).status_code == 404
    owner.post("/password/", revoke)
    assert (api.get("/api/v1/operations").status_code, verify().problems) == (401, [])


def test_a_new_password_ends_other_sessions(engine, manage):
    here, elsewhere = engine.client("approver"), engine.client("approver")
    form = {"old_password": engine.PASSWORD, "password": NEW, "again": NEW}
    for wrong in ("old_password", "again"):
        assert here.post("/password/", form | {wrong: "something else"}).status_code == 422
    here.post("/password/", form)
    assert (here.get("/password/").status_code, elsewhere.get("/password/").status_code) == (200, 302)
    manage("approver", "reset", password=NEW[::-1])
    assert (here.get("/password/").status_code, signs_in("approver", NEW[::-1])) == (302, True)
    assert logged("password") == [("password.change", "approver", "approver"), ("password.reset", "admin", "approver")]
    assert "admin set a new password" in engine.client("approver").get("/password/").text
    assert "Set the password" in engine.client("auditor").get(reverse("audit_roles")).text


def test_failures_and_lock_outs_are_logged_but_not_what_was_typed(engine, manage):
    accounts.create(SYSTEM, "sam", NEW, ["approver"], [])
    signs_in("my-secret-password", "x")
    assert [signs_in("sam", password) for password in [*"xxxxx", NEW]] == [False] * 6
    assert {("session.fail", "", None), ("session.fail", "", "sam"), ("session.lock_out", "", "sam")} < set(
        logged("se")
    )
    assert not Entry.objects.filter(facts__contains="secret").exists()
    assert "Locked out" in engine.client("admin").get(reverse("accounts")).text
    manage("sam", "unlock")
    assert (signs_in("sam", NEW), logged("account.unlock")) == (True, [("account.unlock", "admin", "sam")])
    assert (Entry.objects.last().actor, Entry.objects.last().said) == ("sam", {"method": "password"})


def test_groups_are_given_on_the_record_and_verified(engine, manage):
    engine.actor("sam", "approver", groups=["tier1"])
    manage("sam", "access", roles=["approver"], groups="supervisors, finance,")
    assert Account.objects.get(username="sam").groups == ["finance", "supervisors"]
    assert "finance, supervisors" in engine.client("admin").get(reverse("accounts")).text
    held = engine.client("auditor").get(reverse("audit_roles")).text
    assert ("tier1" in held, "finance, supervisors" in held, verify().problems) == (True, True, [])
    Account.objects.filter(username="sam").update(groups=["managers"])
    assert ["Account sam differs" in problem and "groups" in problem for problem in verify().problems] == [True]


@pytest.mark.parametrize("field", ["teams", "groups"])
def test_a_name_with_a_space_is_refused_and_not_split(engine, manage, field):
    engine.actor("sam", "approver")
    answer = manage("sam", "access", roles=["approver"], **{field: "billing disputes"})
    assert (answer.status_code, "billing disputes&#x27; cannot name" in answer.text) == (422, True)
    assert getattr(Account.objects.get(username="sam"), field) == []


def test_a_stale_tab_does_not_bring_a_role_back(engine, manage):
    sam = engine.actor("sam", "operator", "approver").account
    seen = re.search(r'name="seen" value="(\w+)"', engine.client("admin").get(reverse("account", args=[sam.pk])).text)[
        1
    ]
    assert manage("sam", "access", roles=["operator"], seen=seen).status_code == 302
    stale = manage("sam", "access", roles=["operator", "approver"], teams="billing", seen=seen)
    assert (stale.status_code, "changed meanwhile" in stale.text, seen in stale.text) == (409, True, False)
    assert Account.objects.values_list("roles", "teams").get(username="sam") == (["operator"], [])


def test_a_new_password_ends_a_lock_out_and_says_so(engine, manage):
    engine.actor("sam", "approver")
    assert [signs_in("sam", password) for password in [*"xxxxx", engine.PASSWORD]] == [False] * 6
    answer = manage("sam", "reset", password=NEW)
    assert "ended the lock-out" in answer.client.get(answer.url).text
    assert (signs_in("sam", NEW), logged("account.unlock")) == (True, [("account.unlock", "admin", "sam")])


def test_reloading_the_page_of_a_new_token_issues_no_second_one(engine):
    sam, admin = engine.actor("sam", "approver").account, engine.client("admin")
    url = reverse("account", args=[sam.pk])
    seen = re.search(r'name="seen" value="(\d+)">\s*<div class="grid">', admin.get(url).text)[1]
    first, again = (admin.post(url, {"action": "token", "name": "x", "days": "30", "seen": seen}) for _ in range(2))
    assert ("cs_" in first.text, again.status_code, "revoke it and issue another" in again.text) == (True, 409, True)
    assert (sam.tokens.count(), 'id="secret"' in again.text) == (1, False)


WAITS = {"slow": 60}


def test_the_names_in_use_are_offered_and_any_other_is_warned_of(engine, bank):
    def approvals(amount, **_):
        return Approvers("finance", escalate_to=["leads"], escalate_after=WAITS["slow"])

    bank.approvals = lambda amount: Approvers("risk")
    engine.run(propose(refund_call()))
    refund = next(tool for tool in bank.tools if tool.name == "refund")
    del refund.hooks["approvals"]
    refund.approvals(approvals)
    engine.serve(refund, team="billing")
    admin = engine.client("admin")
    page = admin.get(reverse("new_account")).text
    assert "In use: billing." in page and "In use: finance, leads, risk." in page
    given = {"username": "kim", "roles": ["approver"], "teams": "Billing, billing", "groups": "Finanse, leads, night"}
    made = admin.post(reverse("new_account"), given, follow=True)
    assert [str(each) for each in made.context["messages"]][1:] == [
        "No agent has the team “Billing”, so it may grant nothing. Did you mean “billing”?",
        "No rule is known to ask for the group “Finanse”, so it may grant nothing. Did you mean “finance”?",
        "No rule is known to ask for the group “night”, so it may grant nothing.",
    ]
    kim = Account.objects.get(username="kim")
    changed = given | {"action": "access", "groups": "risk", "seen": accounts.access_digest(kim)}
    assert admin.post(reverse("account", args=[kim.pk]), changed, follow=True).text.count("may grant nothing") == 1
