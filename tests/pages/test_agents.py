"""The Agents page."""

from loops import read_tool, write_tool
from tests.support.pages import words


def test_it_names_and_describes_each_tool_and_runs_none(engine):
    ran = []

    @read_tool
    def count_orders() -> int:
        """Count the open orders."""
        ran.append("read")

    @write_tool
    def refund_everyone(amount: int = 5) -> None:
        """Refund every customer."""
        ran.append("write")

    engine.serve(count_orders, refund_everyone)
    page = words(engine.client("operator").get("/agents/"))
    assert ran == []
    assert "count_orders Read Count the open orders. 30 seconds to answer" in page
    assert "refund_everyone Write Refund every customer. One approval" in page


def test_a_group_may_be_named_like_a_method(engine, bank):
    engine.actor("sue", "approver", groups=["items"])
    assert "Groups items sue" in words(engine.client("operator").get("/agents/"))
