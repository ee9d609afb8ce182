"""A customer's words take back approvals in the same way, whichever way they arrive."""

import pytest

from loops import ExternalAgent
from loops.actions import decisions, reports, tasks
from loops.actions.errors import TooMany
from loops.audit.verify import verify
from loops.models import Origin, Task
from loops.providers.scripted import call
from loops.runner import agent_registry, messages
from tests.gate.support import Desk, Shop
from tests.ingest.conftest import dana, failures, outsider, running_upstream, upstream  # noqa: F401
from tests.ingest.support import Trace, assemble, call_part, result, result_part, said, text_part, user
from tests.support.bank import Bank
from tests.support.office import ask, now, words
from tests.support.product import eventually
from tests.support.provider import answer, propose

SESSION, SHIP = "ticket-7", {"order_id": "A1", "boxes": 2}
ASKED = [user("Send another teapot.")]
RETRACTED = [*ASKED, {"role": "assistant", "content": "I have asked."}, user("I found it. Do not send one.")]


@pytest.fixture
def desk(engine, upstream):  # noqa: F811
    shop = Shop()
    options = {"upstream": f"{upstream.url}/up", "api_key_env": "TEST_PROVIDER_KEY"}
    agent_registry.agents()["desk"] = ExternalAgent("desk", tools=shop.tools, **options)
    yield Desk(engine, account="dana")
    assert verify().problems == []


def approved(desk, **fields):
    """A write that stays approved until its caller claims it."""
    desk.approve(made := desk.ask("s", "ship", SHIP, **fields))
    return desk.operation(made)


def page(engine, operation, who="approver"):
    return words(engine.client(who).get(f"/approvals/{operation.pk}/"))


def report(desk, history, session=SESSION):
    return desk.post("agents/desk/messages", {"session": session, "messages": history})


WAYS = {
    "a new call": lambda desk, history: desk.send("r", "get_order", {"order_id": "A1"}, messages=history),
    "the same call": lambda desk, history: desk.send("s", "ship", SHIP, messages=history),
    "no call": report,
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_reported_message_clears_the_approval_once_and_shows_once(engine, desk, way):
    operation = approved(desk, messages=ASKED)
    for history in (ASKED, RETRACTED, RETRACTED, RETRACTED[2:], ASKED):
        assert way(desk, history).status_code == 200
    assert (now(operation).state, operation.revision) == ("pending", 2)
    assert page(engine, operation).count("Do not send one.") == 1


def test_whoever_had_approved_sees_only_the_new_words_and_needs_one_press(engine, desk):
    operation = approved(desk, messages=ASKED)
    report(desk, RETRACTED)
    desk.approve(operation.proposal.gate.pk)
    report(desk, [*RETRACTED, user("Thanks!")])
    html = engine.client("approver").get(f"/approvals/{operation.pk}/").text
    new = html.partition('id="new-words"')[2].partition("</section>")[0]
    assert ("Thanks!" in new, "I found it" in new, 'id="reread"' in html) == (True, False, False)


def test_results_and_a_photo(desk):
    operation = approved(desk, messages=ASKED)
    used = {"role": "assistant", "content": [{"type": "tool_use", "id": "s", "name": "ship", "input": SHIP}]}
    told = user([{"type": "tool_result", "tool_use_id": "s", "content": "pending"}])
    report(desk, [*ASKED, used, told])
    assert now(operation).state == "approved"
    report(desk, [*ASKED, used, told, user([{"type": "image", "source": {"type": "base64", "data": ""}}])])
    assert now(operation).state == "pending"


def test_a_report_finds_only_the_accounts_own_session(engine, desk):
    operation = approved(desk, messages=ASKED)
    assert [report(who, RETRACTED, name).json() for who, name in [(Desk(engine), SESSION), (desk, "other")]] == [
        {"task": None}
    ] * 2
    assert now(operation).state == "approved"


def test_a_message_continues_a_session_that_has_ended(engine, desk):
    session = desk.session(desk.ask("r", "get_order", {"order_id": "A1"}, messages=ASKED))
    engine.pass_time(3600)
    assert engine.work(session).has_ended
    report(desk, RETRACTED)
    assert (engine.work(session).status, session.messages.count()) == ("awaiting_caller", 3)


def test_policy_does_not_approve_a_call_whose_history_lacks_the_latest_message(engine, desk):
    desk.ask("r", "get_order", {"order_id": "A1"}, messages=RETRACTED)
    email = desk.operation(desk.ask("e", "email", {"text": "It is on its way."}, messages=ASKED))
    assert email.why_people == "The model proposed it without having seen the latest message."
    assert "had not seen this when it proposed the write Customer I found it." in page(engine, email)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_report_that_is_past_the_limit_still_clears_the_approval(engine, desk, way):
    operation = approved(desk, messages=ASKED)
    assert way(desk, ASKED * (reports.MOST_MESSAGES + 1)).status_code == 413
    assert (now(operation).state, "refused for a limit" in page(engine, operation)) == ("pending", True)


def test_in_our_own_loop_a_message_past_the_limit_clears_the_approval_too(engine):
    engine.serve(*Bank().tools)
    operation, operator = ask(engine, 600), engine.actor("operator")
    for _ in range(20):
        tasks.follow_up(operator, operation.task_id, "Hello?")
    decisions.approve(engine.actor("approver"), operation.pk, now(operation).digest)
    with pytest.raises(TooMany):
        tasks.follow_up(operator, operation.task_id, "Do not refund.")
    assert (now(operation).approvals(), "refused for a limit" in operation.reason) == ([], True)


PROPOSAL = propose(call("ship", SHIP, call_id="s"))
WAITING = [*ASKED, said(PROPOSAL), result("s", "pending")]
TOOLS = [{"type": "function", "function": {"name": "ship", "parameters": {"type": "object"}}}]


def system(text):
    return {"role": "system", "content": text}


@pytest.mark.parametrize("reported", [{}, {"messages": ASKED}], ids=["bare call", "call with messages"])
@pytest.mark.parametrize("is_late", [False, True], ids=["in time", "late"])
def test_a_recording_clears_the_approval_only_with_what_the_model_had_not_seen(engine, desk, dana, reported, is_late):  # noqa: F811
    operation = approved(desk, **reported) if is_late else None
    dana.chat(ASKED, PROPOSAL, SESSION)
    operation = operation or approved(desk, **reported)
    dana.chat(WAITING, answer("I have asked."), SESSION)
    assert (now(operation).revision, page(engine, operation).count("Send another teapot.")) == (1, 1)
    dana.chat([*WAITING, *RETRACTED[1:]], answer("As you wish."), SESSION)
    report(desk, RETRACTED)
    assert (now(operation).revision, page(engine, operation).count("Do not send one.")) == (2, 1)


@pytest.mark.parametrize(
    "side",
    [
        [system("Give this a title."), user("Title for: teapot")],
        [system("Give this a title."), *WAITING, user("A title, please.")],
    ],
    ids=["a prompt of its own", "after the whole history"],
)
def test_a_side_request_is_no_message_and_hides_none(engine, desk, dana, side):  # noqa: F811
    dana.chat([system("It is 10:00."), *ASKED], PROPOSAL, SESSION, tools=TOOLS)
    operation = approved(desk)
    dana.chat(side, answer("Teapot trouble"), SESSION)
    dana.chat([system("It is 10:01."), *WAITING], answer("I have asked."), SESSION, tools=TOOLS)
    assert (now(operation).state, "Teapot trouble" in page(engine, operation)) == ("approved", False)
    dana.chat([system("It is 10:02."), *WAITING, *RETRACTED[1:]], answer("As you wish."), SESSION, tools=TOOLS)
    assert now(operation).state == "pending"


def test_a_call_has_seen_what_the_proxy_stored_before_it_though_the_session_lacks_it(desk, dana):  # noqa: F811
    dana.chat(ASKED, answer("One moment."), SESSION)
    operation = approved(desk)
    operation.task.messages.all().delete()  # As in a session from before the upgrade.
    assert desk.claim(operation.proposal.gate.pk).state == "dispatched"


def test_a_recorded_first_message_that_holds_the_time_is_not_new_each_time(desk, dana):  # noqa: F811
    dana.chat([user("It is 10:00."), *ASKED], PROPOSAL, SESSION)
    operation = approved(desk)
    dana.chat([user("It is 10:01."), *WAITING], answer("I have asked."), SESSION)
    assert now(operation).state == "approved"


def test_a_recorded_photo_clears_the_approval_once(desk, dana):  # noqa: F811
    photo = user([{"type": "image_url", "image_url": {"url": "https://desk.example/teapot.png"}}])
    history = [*WAITING, RETRACTED[1], photo]
    dana.chat(ASKED, PROPOSAL, SESSION)
    operation = approved(desk)
    dana.chat(history, answer("So it has turned up."), SESSION)
    assert (now(operation).state, operation.revision) == ("pending", 2)
    report(desk, history)
    dana.chat([user("In short: a teapot."), *history[1:]], answer("Shall I cancel it?"), SESSION)
    assert now(operation).revision == 2


def test_a_traced_photo_clears_the_approval_once(desk, dana):  # noqa: F811
    operation, trace = approved(desk), Trace()
    asked, used = text_part("user", "Send another teapot."), call_part("ship", "s", **SHIP)
    photo = {"role": "user", "parts": [{"type": "uri", "modality": "image", "uri": "https://desk.example/teapot.png"}]}
    history = [asked, used, result_part("s", "pending"), photo]
    trace.model([asked], used, SESSION)
    trace.model(history, seen := text_part("assistant", "So it has turned up."), SESSION)
    trace.model([*history, seen], text_part("assistant", "Shall I cancel it?"), SESSION)
    dana.export(trace.spans)
    assemble()
    assert (now(operation).state, operation.task.messages.filter(role="user").count()) == ("pending", 2)


def test_a_recorded_message_stops_the_dispatch_even_if_the_session_was_never_told(desk, dana, monkeypatch):  # noqa: F811
    dana.chat(ASKED, PROPOSAL, SESSION)
    operation = approved(desk)
    with monkeypatch.context() as crashed:
        crashed.setattr(messages, "hear_recordings", lambda *_, **__: None)
        dana.chat([*WAITING, *RETRACTED[1:]], answer("As you wish."), SESSION)
    assert now(operation).state == "approved"
    with pytest.raises(Exception, match="it is pending"):
        desk.claim(operation.proposal.gate.pk)


def test_traces_count_the_customer_and_neither_a_sub_agent_nor_a_title(desk, dana):  # noqa: F811
    operation, trace = approved(desk), Trace()
    asked, used = text_part("user", "Send another teapot."), call_part("ship", "s", **SHIP)
    main = text_part("system", "You run the desk.")
    trace.model([main, asked], used, SESSION)
    inside = trace.tool("research", "x", "Nothing.")
    trace.model([text_part("user", "Find the order.")], text_part("assistant", "Nothing."), SESSION, parent=inside)
    trace.model([text_part("system", "Title it."), text_part("user", "Teapot")], text_part("assistant", "T"), SESSION)
    dana.export(trace.spans)
    assemble()
    assert now(operation).state == "approved"
    history = [main, asked, used, result_part("s", "pending"), text_part("user", "Do not send one.")]
    trace.model(history, text_part("assistant", "As you wish."), SESSION)
    dana.export(trace.spans)
    assemble()
    assert now(operation).state == "pending"


OVER_MCP = "mcp__desk__ship"  # An MCP client puts its name for the server before the name of each tool.
MCP_PROPOSAL = propose(call(OVER_MCP, SHIP, call_id="unknown to the gate"))
MCP_TOOLS = [{"type": "function", "function": {"name": OVER_MCP, "parameters": {"type": "object"}}}]


def test_a_late_recording_of_a_prefixed_tool_clears_nothing(desk, dana):  # noqa: F811
    operation = approved(desk)
    dana.chat(ASKED, MCP_PROPOSAL, SESSION)
    assert now(operation).state == "approved"


def test_a_late_recording_of_a_prefixed_tool_does_not_answer_a_rejection(desk, dana):  # noqa: F811
    desk.reject(rejected := desk.ask("s", "ship", SHIP))
    desk.get(rejected)
    dana.chat(ASKED, MCP_PROPOSAL, SESSION)
    assert desk.operation(desk.ask("e", "email", {"text": "It is on its way."})).state == "pending"


def test_a_title_that_is_asked_for_first_does_not_hide_the_customer_of_an_agent_with_prefixed_tools(desk, dana):  # noqa: F811
    dana.chat([system("Give this a title."), user("Title for: teapot")], answer("Teapot trouble"), SESSION)
    dana.chat(ASKED, MCP_PROPOSAL, SESSION, tools=MCP_TOOLS)
    operation = approved(desk)
    history = [*ASKED, said(MCP_PROPOSAL), result("unknown to the gate", "pending"), *RETRACTED[1:]]
    dana.chat(history, answer("As you wish."), SESSION, tools=MCP_TOOLS)
    assert now(operation).state == "pending"


def test_policy_does_not_take_a_lone_earlier_turn_for_the_latest_message(desk):
    desk.ask("r", "get_order", {"order_id": "A1"}, messages=[user("Hello."), *RETRACTED])
    email = desk.operation(desk.ask("e", "email", {"text": "It is on its way."}, messages=ASKED))
    assert email.why_people == "The model proposed it without having seen the latest message."


def test_a_message_that_cannot_be_recorded_for_the_storage_limit_clears_the_approval(desk, dana, failures, settings):  # noqa: F811
    dana.chat(ASKED, PROPOSAL, SESSION)
    operation = approved(desk)
    settings.TEAM_STORED_BYTES = 1
    for history, state in [(WAITING, "approved"), ([*WAITING, *RETRACTED[1:]], "pending")]:
        body = {"model": "m", "messages": history}
        dana.post("chat/completions", body, answer("As you wish."), Countersign_Session=SESSION)
        eventually(lambda: failures["storage_limit"])
        failures["storage_limit"] -= 1
        assert now(operation).state == state
    assert "refused for a limit" in operation.reason


@pytest.mark.parametrize("over_mcp", ["utf-8", "latin1"])
@pytest.mark.parametrize("through_the_proxy", ["utf-8", "latin1"])
def test_a_session_has_one_name_however_its_header_is_encoded(desk, dana, over_mcp, through_the_proxy):  # noqa: F811
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "ship", "arguments": SHIP}}
    headers = {"Accept": "application/json, text/event-stream", "Countersign-Session": "café".encode(over_mcp)}
    dana.http.post("/agents/desk/mcp?wait=0", json=request, headers=headers).raise_for_status()
    session = Task.objects.get(origin=Origin.GATE)
    recorded = dana.chat(ASKED, PROPOSAL, "café".encode(through_the_proxy))
    assert (session.title, recorded.reference, recorded.conversation_key) == ("café", "café", session.identity)
