import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from loops import Preview
from loops.actions import settling
from loops.actions.errors import Conflict
from loops.mcp import Server, ServerError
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
    engine.serve(shop.server.write_tool("refund", timeout=2))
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
        with pytest.raises(ServerError, match="cannot be reached") as raised:
            Server(address)
        assert "hush" not in str(raised.value)
    with pytest.raises(ValueError, match="a command as a list"):
        Server("python shop.py")


@over_http
def test_a_large_result_and_a_link_arrive_whole(shop):
    assert len(shop.server.read_tool("history")()["text"]) == 600_000
    assert shop.server.read_tool("invoice")() == "[Invoice 7](file:///invoices/7.pdf)"
