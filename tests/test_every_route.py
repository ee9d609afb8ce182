"""Every route against every role, another team and nobody. A new route fails here until it is in the table."""

import io
import json
import re
import sys
import traceback
from types import SimpleNamespace

import pytest
from django.test import Client
from django.urls import get_resolver, reverse

from loops import ExternalAgent, masks
from loops.actions import calls, decisions, evals, imports, suites, trials
from loops.actions.pictures import Upload
from loops.core.vocabulary import Role
from loops.insight import indexer
from loops.models import Task
from loops.models.calls import GateCall
from loops.outbox.models import Delivery
from loops.runner import agent_registry
from tests.api.test_pictures import PNG
from tests.support import transcripts
from tests.support.bank import Bank
from tests.support.provider import answer, call, propose

ANYONE = frozenset({*Role, "nobody"})
SIGNED_IN = frozenset(Role)
READERS = SIGNED_IN - {"admin"}
STARTERS = {"operator", "developer"}
APPROVER, DEVELOPER, AUDITOR, ADMIN = ({role} for role in ("approver", "developer", "auditor", "admin"))
WRONG_DIGEST = {"digest": "0" * 64}  # Who gets past the guard meets a 409, so the world stays as it is.

# The route's name, who may GET it, and who may POST to it.
PAGES = {
    "login": (ANYONE, ANYONE),
    "login_passkey": (ANYONE, ANYONE),
    "login_challenge": (None, ANYONE),
    "passkey_challenge": (None, SIGNED_IN),
    "operation_challenge": (None, APPROVER),
    "healthz": (ANYONE, None),
    "home": (SIGNED_IN, None),
    "banners": (SIGNED_IN, None),
    "changes": (SIGNED_IN, None),
    "logout": (None, ANYONE),
    "password": (SIGNED_IN, SIGNED_IN),
    "api_reference": (SIGNED_IN, None),
    "agents": (SIGNED_IN, None),
    **dict.fromkeys(["tasks", "task", "task_alone", "task_live", "task_picture", "search"], (READERS, None)),
    **dict.fromkeys(["task_round", "task_timeline", "task_value"], (READERS, APPROVER | DEVELOPER)),
    **dict.fromkeys(["task_reveal", "operation_reveal"], (None, APPROVER | DEVELOPER)),
    "new_task": (STARTERS, STARTERS),
    **dict.fromkeys(["task_follow_up", "task_retry", "task_cancel"], (None, STARTERS)),
    **dict.fromkeys(["approvals", "approvals_queue", "operation", "operation_standing"], (READERS, None)),
    **dict.fromkeys(["operation_next", "report", "report_waiting", "report_decisions"], (READERS, None)),
    **dict.fromkeys(["task_approve", "task_reject", "operation_approve", "operation_reject"], (None, APPROVER)),
    **dict.fromkeys(["operation_settle", "operation_check", "operation_acknowledge"], (None, APPROVER)),
    **dict.fromkeys(["operation_send_back", "operation_withdraw", "operation_comment"], (None, APPROVER)),
    "operation_edit": (APPROVER, APPROVER),
    **dict.fromkeys(["overview", "replay", "compare", "import_source"], (DEVELOPER, None)),
    **dict.fromkeys(["export_request", "export_test"], (DEVELOPER, None)),
    **dict.fromkeys(["import", "fork"], (DEVELOPER, DEVELOPER)),
    **dict.fromkeys(["overview_csv", "overview_tasks", "overview_calls", "overview_writes"], (DEVELOPER, None)),
    "overview_changes": (DEVELOPER, None),
    **dict.fromkeys(["evals", "suite", "suite_export", "eval_run"], (DEVELOPER, None)),
    **dict.fromkeys(["suite_add", "suite_run", "case"], (DEVELOPER, DEVELOPER)),
    **dict.fromkeys(["eval_run_cancel", "case_remove", "suite_delete"], (None, DEVELOPER)),
    **dict.fromkeys(["audit", "audit_exceptions", "audit_log", "audit_roles", "receipt"], (AUDITOR, None)),
    **dict.fromkeys(["audit_csv", "audit_bundle", "audit_checkpoint", "audit_public_key"], (AUDITOR, None)),
    **dict.fromkeys(["audit_rules", "audit_sample", "audit_demo_statement"], (AUDITOR, None)),
    "audit_statement": (AUDITOR, AUDITOR),
    "stored_rules": (ADMIN, ADMIN),
    "audit_verify": (None, AUDITOR),
    **dict.fromkeys(["accounts", "system", "deliveries"], (ADMIN, None)),
    **dict.fromkeys(["new_account", "account", "privacy"], (ADMIN, ADMIN)),
    **dict.fromkeys(["pause_writes", "resume_writes", "retry_deliveries", "retry_delivery"], (None, ADMIN)),
    "readdress_deliveries": (None, ADMIN),
}
# The route's name, who may call it, and the body if it takes a POST.
API = {
    "openapi-json": (ANYONE, None),
    **dict.fromkeys(["list_tasks", "get_task", "list_operations", "get_operation"], (READERS, None)),
    "start_task": (STARTERS, {"agent": "shop", "prompt": " "}),
    "continue_task": (STARTERS, {"content": "More."}),
    "cancel_task": (STARTERS, {}),
    "approve": (APPROVER, WRONG_DIGEST),
    "reject": (APPROVER, WRONG_DIGEST | {"reason": "No."}),
    "edit": (APPROVER, WRONG_DIGEST | {"arguments": "{}"}),
    "settle": (APPROVER, {"happened": True, "evidence": "Seen."}),
    "withdraw": (APPROVER, WRONG_DIGEST),
    "send_back": (APPROVER, WRONG_DIGEST | {"message": "Why?"}),
    "comment": (APPROVER, {"text": "Noted."}),
    "acknowledge": (APPROVER, {"note": "Noted."}),
    "check": (STARTERS | APPROVER, {}),
    "retry_task": (STARTERS, {}),
    **dict.fromkeys(["get_picture", "get_exchange", "task_events"], (READERS, None)),
    **dict.fromkeys(["replay_task", "export_task"], (DEVELOPER, None)),
    "fork_task": (DEVELOPER, {"round": 99}),
    "export_content": (ADMIN, None),
    "erase_task": (ADMIN, {}),
    **dict.fromkeys(["list_tools", "list_ready_calls", "get_call"], (STARTERS, None)),
    "make_call": (STARTERS, {"session": "s", "call_id": "c", "tool": "unknown", "arguments": "{}"}),
    **dict.fromkeys(["cancel_call", "claim_call"], (STARTERS, {})),
    "add_messages": (STARTERS, {"session": "s", "messages": []}),
    "report_call": (STARTERS, {"unknown": True}),
    "import_transcripts": (DEVELOPER, []),
    "export_operations": (AUDITOR, None),
    "get_usage": (DEVELOPER, None),
}
OWN_SESSION = {"get_call", "cancel_call", "claim_call", "report_call"}  # These are absent for any other account.
ELSEWHERE = {"metrics": (set(), None)}  # It takes a token of its own, and no account's.
NO_PAGE = {"api-root"}  # Ninja's name for the prefix, which answers 404.
TEAMS_OWN, THOUGHT = "only-for-billing", "a-private-thought"
# One is declared, one stands under a name that nobody declared, and one is a card's number.
SECRET, PASSWORD, CARD = "masked-4000-0002", "hunter2hunter2", "4000056655665556"
PLANTED = f"{SECRET} {PASSWORD} 4000 0566 5566 5556"
ROWS = {f"loops.models.{name}" for name in ("fields", "operations", "rounds", "tasks", "transcript")}
WRITERS_OF_DOCUMENTS = {"loops.masks", "loops.actions.privacy", "loops.evals.results"}
WRITERS_OF_DOCUMENTS |= {"loops.evals.cases", "loops.replay.sendable"}  # These count a task's turns for a page.
ANY_PART = re.compile("masked-40|hunter2|0566 ?5566")


def routes(patterns=None):
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        yield from routes(pattern.url_patterns) if hasattr(pattern, "url_patterns") else [pattern]


def test_the_table_names_every_route():
    assert {route.name for route in routes()} == {*PAGES, *API, *ELSEWHERE, *NO_PAGE}


@pytest.fixture
def world(engine, settings, monkeypatch):
    """A team's tasks, with a thought, a waiting write and secrets in every kind of text. Gives each route's address."""
    bank = Bank(sensitive=["note"])
    bank.on_read = bank.after_paying = lambda: {"remark": PLANTED}
    agent = engine.serve(*bank.tools, team="billing")
    named = {"note": SECRET, "password": PASSWORD, "card": CARD}
    about = {"prompt": f"{TEAMS_OWN} {PLANTED}", "context": named, "reference": PLANTED}
    about["url"] = f"https://desk.example/{PASSWORD}/{CARD}"
    settings.METRICS_TOKEN, settings.AGENTS = "not-an-accounts-token", "agents"
    monkeypatch.setitem(sys.modules, "agents", SimpleNamespace(shop=agent))
    refund = call("refund", {"order_id": TEAMS_OWN, "amount": 1, "note": SECRET})
    reply = propose(refund, call("get_order", {"order_id": PLANTED}), call(PLANTED, {PLANTED: PLANTED}))
    reply["choices"][0]["message"]["content"] = PLANTED
    reply["choices"][0]["message"]["reasoning_content"] = f"{THOUGHT} {PLANTED}"
    asker = engine.actor("asker", "developer", teams=["billing"])
    ended = engine.run(reply, answer(f"Noted {PLANTED} for {TEAMS_OWN}."), by=asker, **about)
    decider = engine.actor("decider", "approver", teams=["billing"])
    decisions.comment(decider, ended.operations.get().pk, PLANTED)
    engine.approve(ended.operations.get(), by=decider.name)
    task = engine.run(reply, by=asker, attachments=[Upload(f"{PLANTED}.png", PNG)], **about)
    decisions.comment(decider, task.operations.get().pk, PLANTED)
    spare = engine.run(answer("Nothing."), by=asker)
    agent_registry.agents()["desk"] = ExternalAgent("desk", tools=bank.tools, team="billing")
    looked_up = transcripts.calls(("c1", "get_order", {"order_id": PLANTED})), transcripts.result("c1", str(named))
    history = [transcripts.user(about["prompt"]), *looked_up, transcripts.says(PLANTED)]
    arguments = json.dumps({"order_id": TEAMS_OWN, "remark": PLANTED})
    calls.make(asker, "desk", calls.NewCall("get_order", arguments, "s", "c", reference=PLANTED, messages=history))
    transcript = io.BytesIO(json.dumps({"messages": history, "remark": PLANTED}).encode())
    list(imports.import_file(asker, transcript, "a.json", team="billing"))
    imported = Task.objects.get(status="imported")
    delivery = Delivery.objects.create(
        event="task.ended", channel="webhook", task=ended, progress="failed", due_at=None
    )
    indexer.catch_up()
    suite = suites.create(asker, TEAMS_OWN, "billing")
    suites.add(asker, suite.pk, [ended.pk])
    run = evals.start(asker, "shop", suite)
    for _ in range(2):
        trials.tend_all()
        engine.work()
    values = {
        "task_id": task.pk,
        "operation_id": task.operations.get().pk,
        "number": 1,
        "kind": "arguments",
        "key": task.proposals.get(kind="write").pk,
        "account_id": asker.account.pk,
        "delivery_id": delivery.pk,
        "suite_id": suite.pk,
        "case_id": suite.cases.get().pk,
        "run_id": run.pk,
        "agent": "desk",
        "call": GateCall.objects.get().pk,
    }
    picture = {"key": task.messages.get().pk, "number": 1}
    instead = {
        **{name: {"task_id": ended.pk} for name in ("task_cancel", "cancel_task", "task_events")},
        **dict.fromkeys(["task_picture", "get_picture"], picture),
        "import_source": {"task_id": imported.pk},
        "erase_task": {"task_id": spare.pk},
    }

    def address(route):
        given = {name: values[name] for name in route.pattern.converters} | instead.get(route.name, {})
        namespace = "api-1:" if route.name in API else ""
        query = {"search": "?q=billing", "compare": f"?with={ended.pk}", "privacy": f"?task={task.pk}"}.get(
            route.name, ""
        )
        query = "?since=2020-01-01" if route.name.startswith("overview_") else query
        query = "?up_to=9999999999&count=decided" if route.name.startswith("report_") else query
        return reverse(namespace + route.name, kwargs=given) + query

    return {route.name: address(route) for route in routes() if route.name not in NO_PAGE}


def visits(addresses, browser, program):
    for name, (readers, writers) in PAGES.items():
        if name != "logout":
            for method, allowed in (("get", readers), ("post", writers)):
                if allowed:
                    yield name, method, allowed, getattr(browser, method)(addresses[name])
    for name, (allowed, body) in (API | ELSEWHERE).items():
        if body is None:
            yield name, "get", allowed, program.get(addresses[name])
        else:
            yield name, "post", allowed, program.post(addresses[name], json.dumps(body), "application/json")
    yield "logout", "post", ANYONE, browser.post(addresses["logout"])


def answer_to(response):
    if response.status_code == 302 and response.url.startswith("/login/?next="):
        return "sign in"
    return {401: "sign in", 403: "forbidden", 404: "absent", 405: "no such method", 500: "broken"}.get(
        response.status_code, "let in"
    )


def text_of(response):
    return (b"".join(response) if response.streaming else response.content).decode(errors="replace")


@pytest.mark.parametrize("role", [*Role, "nobody"])
@pytest.mark.slow
def test_each_role_reaches_what_it_may_and_no_more(engine, world, role):
    clients = [Client() if role == "nobody" else make(role, teams=["billing"]) for make in (engine.client, engine.api)]
    wrong = []
    for name, method, allowed, response in visits(world, *clients):
        expected = "let in" if role in allowed else "sign in" if role == "nobody" else "forbidden"
        expected = "absent" if name in OWN_SESSION and role in allowed else expected
        expected = "sign in" if name in ELSEWHERE else expected
        text, reveals = text_of(response), method == "post" and PAGES.get(name, [0, 0])[1] == APPROVER | DEVELOPER
        if answer_to(response) != expected:
            wrong.append((name, method, answer_to(response)))
        if (ANY_PART.search(text) and not reveals) or (THOUGHT in text and role != "developer"):
            wrong.append((name, method, "shows too much"))
        if TEAMS_OWN in text and role not in READERS and name != "export_content":  # That is for the customer.
            wrong.append((name, method, "shows a task"))
    assert wrong == [], wrong


def test_masked_text_reaches_no_code_that_acts_or_checks(engine, world, monkeypatch):
    """Only the console and the writers of documents may be handed it. Anything else must ask for the stored text."""
    readers, shown = set(), masks._Screen.shown

    def noting_its_reader(screen, *text):
        modules = (frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(None))
        ours = (name for name in modules if name.startswith(("console.", "loops.")) and name not in ROWS)
        readers.add(next(ours, "console"))
        return shown(screen, *text)

    monkeypatch.setattr(masks._Screen, "shown", noting_its_reader)
    clients = [make("everyone", *Role, teams=["billing"]) for make in (engine.client, engine.api)]
    for *_, response in visits(world, *clients):
        text_of(response)
    assert " ".join(sorted(name for name in readers - WRITERS_OF_DOCUMENTS if name.startswith("loops."))) == ""
    assert "console.api.documents" in readers


def test_another_team_finds_nothing(engine, world):
    roles = sorted(READERS - AUDITOR)
    clients = [make("outsider", *roles, teams=["shipping"]) for make in (engine.client, engine.api)]
    wrong = []
    for name, method, allowed, response in visits(world, *clients):
        names_theirs = name == "start_task" or re.search("/t_|/op_|v1/calls|/desk/|/evals/.+/[0-9]", world[name])
        expected = "forbidden" if allowed.isdisjoint(roles) else "absent" if names_theirs else "let in"
        expected = "sign in" if name in ELSEWHERE else expected
        if answer_to(response) != expected or TEAMS_OWN in text_of(response):
            wrong.append((name, method, answer_to(response)))
    assert wrong == [], wrong
