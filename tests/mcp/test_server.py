import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import pytest
from mcp import types

from console.checks.agents import check_agents
from loops import ExternalAgent, Preview, read_tool
from loops.actions import privacy, settling, tasks
from loops.actions.errors import Conflict
from loops.audit.verify import verify
from loops.mcp import Server, ServerError, content
from loops.models import SYSTEM, ResultPicture, Task
from loops.runner import agent_registry
from loops.runner.scheduling import versions
from tests.gate.support import Desk
from tests.support.product import eventually, free_port
from tests.support.provider import call, propose

pytestmark = pytest.mark.slow  # Each test starts a server.
once = pytest.mark.parametrize("shop", ["stdio"], indirect=True)
over_http = pytest.mark.parametrize("shop", ["http"], indirect=True)


def proposed(engine, **arguments):
    return engine.run(
        propose(call("refund", {"order_id": "A1", "amount": Decimal("19.99"), **arguments}))
    ).operations.get()


def test_a_read_runs_and_a_write_waits_whatever_the_server_hints(engine, shop):
    get_order = shop.server.read_tool("get_order")
    supply = {"key": lambda ctx: ctx.operation_id, "customer": lambda ctx: ctx.data["customer"]}
    refund = shop.server.write_tool("refund", subject="order_id", supply=supply)

    @refund.preview
    def describe(order_id, amount, then):
        return Preview(f"Refund {amount}, leaving {get_order(order_id=order_id)['paid'] - amount}")

    refund.approvals(lambda **_: 2)
    engine.serve(get_order, refund)
    calls = call("get_order", {"order_id": "A1"}), call("refund", '{"order_id": "A1", "amount": 19.99}')
    task = engine.run(propose(*calls), context={"customer": "C7"})
    offered = {tool["function"]["name"]: tool["function"] for tool in engine.provider.requests[0]["tools"]}
    assert list(offered) == ["get_order", "refund"] and offered["refund"]["description"] == "Refund an order."
    assert list(offered["refund"]["parameters"]["properties"]) == ["order_id", "amount", "then"]
    operation = engine.approve(task.operations.get())
    assert (operation.state, operation.summary, shop.ledger) == ("pending", "Refund 19.99, leaving 29.91", [])
    assert engine.approve(operation, by="second").state == "succeeded"
    assert shop.ledger == [{"order_id": "A1", "amount": 19.99, "key": operation.id, "customer": "C7"}]
    assert [told["data"] for told in engine.provider.told()] == [
        {"order_id": "A1", "paid": "49.9"},
        {"refunded": "19.99"},
    ]


def test_one_connection_is_held_and_gets_only_the_secrets_meant_for_it(shop):
    with ThreadPoolExecutor(8) as pool:
        first, *others = pool.map(lambda _: shop.about(), range(16))
    assert {other["pid"] for other in others} == {first["pid"]}
    if shop.over_http:
        assert first["token"] == "Bearer hush"
    else:
        assert "SHOP_KEY" in first["variables"] and "OPENAI_API_KEY" not in first["variables"]


@once
def test_bad_calls_never_reach_the_server(engine, shop):
    engine.serve(shop.server.write_tool("refund", supply={"customer": lambda ctx: "C7"}))
    texts = ['"amount": "9"', '"amount": 0', '"amount": 1, "customer": "C8"', '"amount": 0.1000000000000000001']
    calls = [call("refund", f'{{"order_id": "A1", {text}}}') for text in texts]
    task = engine.run(propose(*calls, call("change_refund", {"how": "remove"})))
    assert [each["code"] for each in engine.calls(task)] == ["INVALID_ARGUMENTS"] * 4 + ["UNKNOWN_TOOL"]
    assert not task.operations.exists() and not shop.ledger


@once
def test_an_error_result_fails_a_read_but_leaves_a_write_unknown(engine, shop):
    get_order, refund = shop.server.read_tool("get_order"), shop.server.write_tool("refund")
    refund.reconcile(lambda **_: get_order(order_id="missing"))  # A read's error says nothing of the write.
    engine.serve(get_order, refund)
    engine.run(propose(call("get_order", {"order_id": "missing"})))
    assert "There is no such order." in engine.provider.told()[0]["error"]["message"]
    operation = engine.approve(proposed(engine, then="fail"))
    assert (operation.state, len(shop.ledger)) == ("unknown", 1)
    assert operation.checked_at and "ServerError" in operation.trace


def test_a_server_killed_during_a_write_leaves_it_unknown_until_reconciled(engine, shop):
    refund = shop.server.write_tool("refund", supply={"key": lambda ctx: ctx.operation_id})
    engine.serve(refund)
    operation, pid = proposed(engine, then="wait"), shop.about()["pid"]
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: eventually(lambda: shop.ledger) and shop.kill(pid))
        engine.approve(operation)
    assert (operation.state, operation.tool_ended) == ("unknown", False)
    with pytest.raises(Conflict):
        settling.settle(engine.actor("approver"), operation.pk, False, "Too early to say.")
    shop.start()
    find_refund = shop.server.read_tool("find_refund")
    refund.reconcile(lambda ctx, **_: find_refund(key=ctx.operation_id))
    settling.check(engine.actor("approver"), operation.pk)
    assert engine.work(operation.task).status == "completed"
    assert engine.provider.told() == [{"ok": True, "data": {"found": True}}]
    assert len(shop.ledger) == 1 and shop.about()["pid"] != pid


@once
def test_a_slow_write_is_unknown_and_its_late_result_settles_it(engine, shop):
    engine.serve(shop.server.write_tool("refund", timeout=4))
    operation = engine.approve(proposed(engine, then="wait"))
    assert operation.state == "unknown"
    (shop.folder / "go on").touch()
    eventually(lambda: operation.refresh_from_db() or operation.state == "succeeded")
    assert len(shop.ledger) == 1


@once
def test_a_server_that_died_while_idle_costs_no_write(engine, shop):
    engine.serve(shop.server.write_tool("refund"))
    operation = proposed(engine)
    shop.kill(shop.about()["pid"])
    assert (engine.approve(operation).state, len(shop.ledger)) == ("succeeded", 1)


@over_http
def test_an_approved_write_waits_for_a_server_that_is_down(engine, shop):
    engine.serve(shop.server.write_tool("refund"))
    operation = proposed(engine)
    shop.kill(shop.process.pid)
    assert engine.approve(operation).state == "approved"
    shop.start()
    assert (engine.hurry(operation.task).status, len(shop.ledger)) == ("completed", 1)


@once
@pytest.mark.parametrize(("how", "code"), [("retype", "STALE_TOOL"), ("remove", "STALE_TOOL"), ("reword", None)])
def test_a_schema_that_changes_while_we_run_makes_the_operation_stale(engine, shop, how, code):
    engine.serve(shop.server.write_tool("refund"))
    operation = proposed(engine)
    shop.server.read_tool("change_refund")(how=how)
    assert engine.approve(operation).state == ("cancelled" if code else "succeeded")
    assert (engine.calls(operation.task)[0]["code"], len(shop.ledger)) == (code, 0 if code else 1)


@over_http
def test_a_schema_that_changed_before_a_restart_does_too(engine, shop):
    engine.serve(shop.server.write_tool("refund"))
    operation = proposed(engine, amount=5)
    shop.server.read_tool("change_refund")(how="retype")
    shop.server.close()
    shop.server = Server(f"http://127.0.0.1:{shop.port}/mcp")
    engine.serve(shop.server.write_tool("refund"))
    assert engine.calls(engine.approve(operation).task)[0]["code"] == "STALE_TOOL"


@once
def test_a_declaration_that_makes_no_sense_fails_when_it_is_made(shop):
    with pytest.raises(ValueError, match=r"has no tool 'refnd'\. It has: get_order, refund"):
        shop.server.write_tool("refnd")
    with pytest.raises(ValueError, match="supply names 'user'"):
        shop.server.write_tool("refund", supply={"user": lambda ctx: ctx.user})
    with pytest.raises(ValueError, match="a function of the Context"):
        shop.server.write_tool("refund", supply={"key": "fixed"})
    assert (shop.about.name, shop.server.read_tool("get_order", name="look_up").name) == ("shop_about", "look_up")


def test_a_server_that_cannot_start_is_named_without_its_secrets(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for address in (f"http://127.0.0.1:{free_port()}/hush", ["no-such-program"], [sys.executable, "-c", "'hush'"]):
        with closing(Server(address)) as server, pytest.raises(ServerError, match="cannot be reached") as raised:
            server.read_tool("get_order")(order_id="A1")
        assert "hush" not in str(raised.value)
    with pytest.raises(ValueError, match="a command as a list"):
        Server("python shop.py")


@over_http
def test_a_large_result_and_a_link_arrive_whole(shop):
    assert len(shop.server.read_tool("history")()["text"]) == 600_000
    assert shop.server.read_tool("invoice")() == "[Invoice 7](file:///invoices/7.pdf)"


@over_http
def test_a_server_that_is_down_at_the_start_costs_only_its_own_tools_and_only_for_then(engine, shop, settings):
    @read_tool
    def opening_hours() -> str:
        """Say when the shop is open."""
        return "Always."

    def start(server):
        refund = server.write_tool("refund", subject="order_id")
        refund.approvals(lambda order_id, **_: 1)
        engine.serve(refund, server.read_tool("get_order"), opening_hours)
        return agent_registry.rules().digest

    rules = start(shop.server)
    unchanged, changed = proposed(engine), proposed(engine, order_id="A2")
    shop.kill(shop.process.pid)
    shop.server.close()
    shop.server = Server(f"http://127.0.0.1:{shop.port}/mcp")
    misdeclared = shop.server.write_tool("refund", subject="order")
    assert start(shop.server) == rules
    advertised = versions.fingerprints()
    settings.AGENTS = "the agents"
    assert sum("is unavailable. The MCP server at 127.0.0.1" in each.msg for each in check_agents()) == 2
    settings.AGENTS = ""

    task = engine.run(propose(call("get_order", {"order_id": "A1"}), call("opening_hours", {}), call("refund", {})))
    assert [each["code"] for each in engine.calls(task)] == ["TOOL_ERROR", None, "TOOL_ERROR"]
    assert engine.approve(unchanged).state == "approved"

    shop.start()
    [agent] = agent_registry.agents().values()
    eventually(lambda: not any(tool.unavailable for tool in agent.tools.values()))
    assert (engine.hurry(unchanged.task).status, len(shop.ledger)) == ("completed", 1)
    assert agent.tools["refund"].description == "Refund an order."
    assert versions.fingerprints() == advertised  # They name the queue that this worker has read since its start.
    assert "the subject 'order' is not one of its arguments" in misdeclared.unavailable
    agent.tools["refund"].version = "2"
    assert engine.calls(engine.approve(changed).task)[0]["code"] == "STALE_TOOL"


@once
def test_a_picture_in_a_result_reaches_an_mcp_client_until_it_is_erased(engine, shop, live_server):
    tools = shop.server.read_tool("photo"), shop.server.write_tool("photo", name="retake")
    tools[1].approvals(lambda order_id: 0)
    engine.serve(tools[0])
    engine.run(propose(call("photo", {"order_id": "A1"})))
    assert (engine.provider.told()[0]["data"], ResultPicture.objects.exists()) == ({"order_id": "A1"}, False)

    agent_registry.agents()["desk"] = ExternalAgent("desk", tools=tools)
    with Desk(engine, url=live_server.url).with_worker() as desk:
        for tool in tools:
            result = desk.with_mcp(lambda client, name=tool.name: client.call_tool(name, {"order_id": "A1"}), wait=60)
            told, picture = result.content
            assert ("A1" in told.text, picture.mime_type, picture.data) == (True, "image/png", "iVBORw0KGgo=")
        session = Task.objects.get(agent="desk").pk
        tasks.cancel(engine.actor("operator"), session)
        eventually(lambda: Task.objects.get(pk=session).has_ended)
    privacy.erase(SYSTEM, [session])
    assert (ResultPicture.objects.exists(), verify().problems) == (False, [])


def test_pictures_that_are_damaged_or_past_the_limits_are_left_out(monkeypatch):
    monkeypatch.setattr(content, "MOST_PICTURE_BYTES", 5)
    embedded = types.BlobResourceContents(uri="file:///a.gif", mime_type="image/gif", blob="QUI=")
    blocks = [types.ImageContent(data=data, mime_type="image/png") for data in ("QUJD", "QUJD", "Q")]
    found = content.value_of(types.CallToolResult(content=[*blocks, types.EmbeddedResource(resource=embedded)]))
    assert found.pictures == (("image/png", b"ABC"), ("image/gif", b"AB"))
    assert found.value == "[picture]\n[image left out]\n[image left out]\n[picture]"
