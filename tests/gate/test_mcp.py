"""The MCP server, met by the official client and by plain HTTP."""

import json
from decimal import Decimal
from unittest.mock import Mock

import httpx
import pytest
from django.db import OperationalError
from hypothesis import given
from hypothesis import strategies as st

from console.server import threads
from loops import Accepted, ToolError, read_tool
from loops.actions import accounts, privacy, tasks
from loops.audit.models import Entry
from loops.core import jsontext
from loops.models import SYSTEM, GateCall, Operation, Task, Token
from tests.gate.support import Desk
from tests.support.bank import raises
from tests.support.product import eventually

REFUND = {"order_id": "A1", "amount": 10}
both_versions = pytest.mark.parametrize("mode", ["legacy", "auto"])


def plain(live, arguments, tool="refund", path="desk/mcp?wait=0", timeout=60, **headers):
    params = f'{{"name": "{tool}", "arguments": {arguments}}}'
    body = f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}'
    usual = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    headers = {"Authorization": f"Bearer {live.token}", **usual, **headers}
    return httpx.post(f"{live.url}/agents/{path}", content=body, headers=headers, trust_env=False, timeout=timeout)


@both_versions
def test_it_offers_what_can_run_here_and_marks_the_reads(live, mode):
    tools = live.with_mcp(lambda client: client.list_tools(), mode=mode).tools
    hints = {tool.name: tool.annotations.read_only_hint for tool in tools}
    assert hints == {"get_order": True, "refund": False, "email": False, "check_request": True, "cancel_request": False}
    assert live.over_mcp("get_order", {"order_id": "A1"}, mode=mode)["data"]["paid"] == 1000
    refused = live.over_mcp("ship", {"order_id": "A1", "boxes": 1}, mode=mode)
    assert (refused["error"]["code"], refused["isError"], Operation.objects.exists()) == ("UNKNOWN_TOOL", True, False)


def test_an_equal_write_joins_until_its_result_has_been_handed_over(live, shop):
    first, again = live.over_mcp("refund", REFUND), live.over_mcp("refund", REFUND)
    assert first.keys() == {"status", "request_id", "link", "message"} and "Nothing has happened" in first["message"]
    assert again["request_id"] == first["request_id"] and again["joined"]
    live.approve(first["request_id"])
    eventually(lambda: live.operation(first["request_id"]).ended_at)
    assert live.over_mcp("refund", REFUND).keys() == {"ok", "data", "joined"}
    repeat = live.over_mcp("refund", REFUND)
    assert (live.operation(repeat["request_id"]).repeated, len(shop.ledger)) == (True, 1)
    assert live.over_mcp("check_request", {"request_id": first["request_id"]}) == {
        "ok": True,
        "data": {"refunded": "10"},
    }


def test_a_client_that_gave_up_has_not_been_handed_the_result(live, shop):
    with httpx.Client(trust_env=False) as http:
        request = plain(live, json.dumps(REFUND)).request
        with http.stream(
            "POST", request.url.copy_with(query=b"wait=60"), content=request.content, headers=request.headers
        ):
            eventually(lambda: GateCall.objects.exists())
    live.over_mcp("get_order", {"order_id": "A1"})
    call = GateCall.objects.get(proposal__kind="write").pk
    live.approve(call)
    eventually(lambda: live.operation(call).ended_at)
    live.over_mcp("get_order", {"order_id": "A1"})
    assert live.over_mcp("refund", REFUND)["ok"]


@both_versions
def test_a_write_is_held_with_progress_until_it_has_its_result(live, mode):
    heard = []

    async def progress(*said):
        import asyncio

        if heard.append(said) or len(heard) == 1:
            await asyncio.to_thread(lambda: live.approve(GateCall.objects.get().pk))

    result = live.with_mcp(lambda c: c.call_tool("refund", REFUND, progress_callback=progress), wait=60, mode=mode)
    assert heard and json.loads(result.content[0].text)["ok"]


def test_only_what_is_worth_another_try_is_an_error(live, shop):
    live.reject(request := live.over_mcp("refund", REFUND)["request_id"])
    rejected = live.over_mcp("check_request", {"request_id": request})
    assert (rejected["error"]["code"], "isError" in rejected) == ("REJECTED", False)
    shop.on_read = raises(ToolError("DOWN", "Try later."))
    for tool, arguments in [
        ("get_order", {"order_id": "A1"}),
        ("check_request", {}),
        ("check_request", {"request_id": "c"}),
    ]:
        assert live.over_mcp(tool, arguments)["isError"]
    shop.after_paying = raises(RuntimeError())
    live.approve(request := live.over_mcp("refund", REFUND | {"order_id": "A2"})["request_id"])
    eventually(lambda: live.operation(request).unknown_at)
    unknown = live.over_mcp("check_request", {"request_id": request})
    assert (unknown["status"], "isError" in unknown, "Nothing has" in unknown["message"]) == ("unknown", False, False)


def test_arguments_are_taken_as_they_were_written(live):
    assert "pending" in plain(live, '{"order_id": "A1", "amount": 10.100000000000000001}').text
    assert "10.100000000000000001" in eventually(Operation.objects.first).arguments
    assert "INVALID_ARGUMENTS" in plain(live, '{"order_id": "A1", "amount": 1, "amount": 900}').text


def test_sessions_go_by_their_name_or_else_by_token_and_context(engine, live):
    ways = [{}, {"Context": '{"c": 1}'}, {"Session": "a"}, {"Session": "b", "On_Behalf_Of": "dana"}]
    requests = [live.over_mcp("refund", REFUND, **headers)["request_id"] for headers in ways * 2]
    assert requests[:4] == requests[4:] and Task.objects.count() == 4
    assert live.operation(requests[3]).on_behalf_of == "dana"
    assert live.over_mcp("refund", REFUND, Session="a", Context='{"c": 1}')["error"]["code"] == "CONFLICT"
    live.reject(requests[0])
    eventually(lambda: live.session(requests[0]).status == "awaiting_caller")
    engine.pass_time(1801)
    eventually(lambda: live.session(requests[0]).has_ended)
    assert live.session(live.over_mcp("refund", REFUND)["request_id"]) != live.session(requests[0])


def test_a_request_is_refused_before_the_protocol_sees_it(live):
    wrong = [
        ({"Authorization": "Bearer no"}, 401),
        ({"path": "other/mcp"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"path": "desk/mcp?wait=nan"}, 422),
        ({"Countersign-Context": "[]"}, 422),
    ]
    assert [plain(live, json.dumps(REFUND), **given).status_code for given, _ in wrong] == [
        status for _, status in wrong
    ]
    assert 'isError":true' in plain(live, json.dumps(REFUND), **{"Countersign-Session": ""}).text
    accounts.revoke_token(SYSTEM, Token.objects.get())
    assert (plain(live, json.dumps(REFUND)).status_code, Task.objects.exists()) == (401, False)


_VALUES = st.recursive(
    st.none() | st.text() | st.integers() | st.decimals(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["params", "arguments", '"}', ""]), inner),
    max_leaves=8,
)


@given(_VALUES, _VALUES, st.sampled_from([None, 1]))
def test_a_member_is_cut_from_json_text_unchanged(wanted, other, indent):
    text = jsontext.dumps({"a": other, "params": {"b": other, "arguments": wanted, "c": other}, "d": 1}, indent=indent)
    assert json.loads(jsontext.raw_member(f" {text}", "params", "arguments"), parse_float=Decimal) == wanted
    assert jsontext.raw_member(text, "params", "absent") is jsontext.raw_member(text, "d", "arguments") is None


@pytest.mark.parametrize(("where", "said"), [("accounts.authenticate_token", "503"), ("calls.make", "UNAVAILABLE")])
def test_a_database_that_is_away_is_named(live, monkeypatch, where, said):
    monkeypatch.setattr(f"loops.actions.{where}", Mock(side_effect=OperationalError))
    reply = plain(live, json.dumps(REFUND))
    assert said in f"{reply.status_code} {reply.text}" and "The database does not answer" in reply.text
    assert "do not say that it failed" in reply.text


def test_a_paid_write_that_cannot_be_found_is_never_called_failed(engine, live, shop):
    request_id = live.over_mcp("refund", REFUND)["request_id"]
    live.approve(request_id)
    eventually(lambda: live.operation(request_id).ended_at)
    session = live.operation(request_id).task_id
    tasks.cancel(engine.actor("operator"), session)
    eventually(lambda: Task.objects.get(pk=session).has_ended)
    privacy.erase(SYSTEM, [session])
    for asked, code in (request_id, "GONE"), (request_id[:-1], "NOT_FOUND"):
        told = live.over_mcp("check_request", {"request_id": asked})
        assert ("ok" in told, told["status"], told["code"]) == (False, "unknown", code)
        assert "ask a person" in told["message"]


@pytest.mark.parametrize("where", ["calls.make", "mcp_requests.collect"])
def test_a_paid_write_is_never_called_failed_while_the_database_is_away(live, shop, monkeypatch, where):
    request_id = live.over_mcp("refund", REFUND)["request_id"]
    live.approve(request_id)
    eventually(lambda: live.operation(request_id).ended_at)
    with monkeypatch.context() as outage:
        outage.setattr(f"loops.actions.{where}", raises(OperationalError()))
        told = live.over_mcp("refund", REFUND)
    assert ("ok" in told, told["status"]) == (False, "unknown")
    assert told.get("request_id") == (request_id if "collect" in where else None)
    assert (live.over_mcp("refund", REFUND)["ok"], len(shop.ledger)) == (True, 1)


def test_a_refusal_inside_a_tool_call_is_logged(engine, live, shop):
    request = live.over_mcp("refund", REFUND)["request_id"]
    stranger = Desk(engine, url=live.url, account="colleague")
    shop.serve(context=raises(ToolError("NO", "Not your ticket.")))
    told = [stranger.over_mcp("check_request", {"request_id": request}), stranger.over_mcp("refund", REFUND)]
    assert (told[0]["code"], told[1]["error"]["code"]) == ("NOT_FOUND", "FORBIDDEN")
    assert Entry.objects.filter(kind="access.refused").count() == 2


def test_check_request_says_how_an_accepted_write_ended(engine, live, shop):
    shop.after_paying = lambda: Accepted("tr_1")
    asked = {"request_id": live.over_mcp("refund", REFUND)["request_id"]}
    live.approve(asked["request_id"])
    eventually(lambda: live.operation(asked["request_id"]).state == "accepted")
    assert live.over_mcp("check_request", asked)["pending"]
    shop.on_reconcile = raises(ToolError("RETURNED", "The account is closed."))
    eventually(lambda: live.operation(asked["request_id"]).state == "failed")
    told = live.over_mcp("check_request", asked)
    assert told == {"ok": False, "error": {"code": "RETURNED", "message": "The account is closed."}, "isError": True}


def test_check_request_answers_only_for_its_own_session(live):
    sessions = [{"Session": "alice"}, {"Session": "bob"}, {}, {"Context": '{"customer": "carl"}'}]

    def told(arguments, tool, headers):
        sent = {f"Countersign-{name}": value for name, value in headers.items()}
        return plain(live, json.dumps(arguments), tool, "desk/mcp?wait=30", **sent).text

    for number, own in enumerate(sessions):
        told({"order_id": f"A{number}"}, "get_order", own)
        asked = {"request_id": GateCall.objects.latest("proposal").pk}
        answers = [f"A{number}" in told(asked, "check_request", each) for each in sessions]
        assert answers == [each is own for each in sessions]


def test_cancel_request_withdraws_only_its_own_sessions_unsent_write(live, shop):
    def cancel(request_id, session):
        return live.over_mcp("cancel_request", {"request_id": request_id}, Session=session)

    waiting, paid = (live.over_mcp("refund", REFUND | {"order_id": each}, Session="a")["request_id"] for each in "XY")
    live.approve(paid)
    eventually(lambda: live.operation(paid).ended_at)
    assert (cancel(waiting, "b")["code"], live.operation(waiting).state) == ("NOT_FOUND", "pending")
    assert [cancel(waiting, "a")["withdrawn"] for _ in range(2)] == [True, True]
    assert live.operation(waiting).state == "cancelled"
    assert "isError" not in live.over_mcp("check_request", {"request_id": waiting}, Session="a")
    too_late = cancel(paid, "a")
    assert (too_late["withdrawn"], "ok" in too_late, too_late["result"]["ok"]) == (False, False, True)
    assert len(shop.ledger) == 1


def test_an_agents_own_cancel_request_keeps_its_name(live, shop):
    @read_tool
    def cancel_request(ticket: str) -> str:
        """Say how to cancel a request for a return."""
        return ticket

    shop.tools = (cancel_request,)
    shop.serve()
    offered = live.with_mcp(lambda client: client.list_tools()).tools
    assert [tool.name for tool in offered] == ["cancel_request", "check_request"]
    assert live.over_mcp("cancel_request", {"ticket": "T"}, wait=60)["data"] == "T"


def notify_cancelled(live, **headers):
    usual = {"Authorization": f"Bearer {live.token}", "Accept": "application/json, text/event-stream"}
    body = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    sent = httpx.post(f"{live.url}/agents/desk/mcp", json=body, headers=usual | headers, trust_env=False, timeout=60)
    assert sent.status_code == 202


@pytest.mark.parametrize(
    ("when", "whose", "is_heard"), [("before", "own", False), ("after", "own", False), ("after", "another", True)]
)
def test_a_cancellation_counts_whether_it_overtakes_its_request_or_crosses_the_answer(live, when, whose, is_heard):
    live.approve(request_id := live.over_mcp("refund", REFUND)["request_id"])
    eventually(lambda: live.operation(request_id).ended_at)
    if when == "before":
        notify_cancelled(live, **{"Mcp-Session-Id": whose})
    assert "refunded" in plain(live, json.dumps(REFUND), **{"Mcp-Session-Id": "own"}).text
    if when == "after":
        notify_cancelled(live, **{"Mcp-Session-Id": whose})
    assert GateCall.objects.get().collected == is_heard
    assert ("joined" in live.over_mcp("refund", REFUND)) != is_heard


def test_a_cancellation_counts_though_calls_are_being_turned_away(live, monkeypatch):
    live.approve(request_id := live.over_mcp("refund", REFUND)["request_id"])
    eventually(lambda: live.operation(request_id).ended_at)
    assert "refunded" in plain(live, json.dumps(REFUND)).text
    with monkeypatch.context() as full:
        full.setattr(threads.GATE, "queue", -threads.GATE.threads)
        assert plain(live, json.dumps(REFUND)).status_code == 503
        notify_cancelled(live)
    assert "joined" in live.over_mcp("refund", REFUND)


def test_a_long_body_that_comes_in_pieces_arrives_whole(live):
    request = plain(live, '{"order_id": "A1"}', "get_order").request
    pieces = [request.content[:-1], *[b" " * 100_000] * 5, b"}"]
    headers = {name: request.headers[name] for name in ("Authorization", "Accept", "Content-Type")}
    assert "paid" in httpx.post(request.url, content=iter(pieces), headers=headers, trust_env=False, timeout=60).text


def test_a_late_failure_is_untold_again_once_its_answer_is_cancelled(live, shop):
    shop.after_paying, shop.on_reconcile = lambda: Accepted("tr_1"), raises(ToolError("RETURNED", "It came back."))
    live.approve(request_id := live.over_mcp("refund", REFUND)["request_id"])
    eventually(lambda: live.operation(request_id).failed_late)
    plain(live, json.dumps({"request_id": request_id}), "check_request")
    assert live.operation(request_id).model_was_told
    notify_cancelled(live)
    assert not live.operation(request_id).model_was_told
